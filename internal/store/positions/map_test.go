package positions

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
)

var (
	anyState = rapid.SampledFrom([]envelope.State{
		envelope.Unsaid, envelope.Delivered, envelope.Pending, envelope.Dead("refused"), envelope.Lost,
	})
	anyRun = rapid.Custom(func(t *rapid.T) envelope.Run {
		a := position.Draw(t, "a")
		b := position.Draw(t, "b")
		return envelope.Run{First: min(a, b), End: max(a, b)}
	})
)

type states [limit]envelope.State

func (s *states) set(r envelope.Run, state envelope.State) {
	for p := r.First; p < r.End; p++ {
		s[p] = state
	}
}

// spanned returns the state that Spans gives to each position. It checks that the ranges from Spans are in order, and
// that no two of them could be joined.
func spanned(t *rapid.T, within envelope.Run, layers ...*Map) (got states) {
	var last envelope.Run
	for r, s := range Spans(within, layers...) {
		require.True(t, last.End <= r.First && r.First < r.End, "%v follows %v", r, last)
		require.True(t, r.First == 0 || got[r.First-1] != s, "%v goes on from the run before it", r)
		got.set(r, s)
		last = r
	}
	return got
}

func TestAMapAgreesWithAModelInMemoryAndInNotes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		set := newSet(t)
		m := &Map{}
		var model states
		for range rapid.IntRange(1, 8).Draw(t, "steps") {
			r := anyRun.Draw(t, "run")
			s := anyState.Draw(t, "state")
			var changes envelope.Runs
			for p := r.First; p < r.End; p++ {
				if model[p] != envelope.Unsaid && model[p] != s {
					changes = changes.Add(p, p+1)
				}
			}
			require.Equal(t, changes, m.Changes(r, s))
			m.Set(r, s)
			model.set(r, s)
			if rapid.Bool().Draw(t, "reload") {
				commit(t, set, func(notes journal.Notes) { m.Flush(notes, set.Journal, "receipts/1f/a/") })
				m = LoadMaps(set.Journal, "receipts/")["1f/a"]
				if m == nil {
					m = &Map{}
				}
			}
		}

		require.True(t, model == spanned(t, Everywhere, m.Clone()))
		p := position.Draw(t, "at")
		first := Everywhere.End
		held := uint64(0)
		for p, s := range slices.Backward(model[:]) {
			if s != envelope.Unsaid {
				first = uint64(p)
			}
			if s.Held() {
				held++
			}
		}
		require.Equal(t, model[p], m.At(p))
		require.Equal(t, first, First(m))
		require.Equal(t, held, m.Count(envelope.State.Held))
		require.Equal(t, first == Everywhere.End, m.Empty())
	})
}

func TestSpansGiveTheHighestStateOfSeveralMaps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		within := anyRun.Draw(t, "within")
		layers := []*Map{nil}
		var want states
		for range rapid.IntRange(0, 4).Draw(t, "layers") {
			m := &Map{}
			r := anyRun.Draw(t, "run")
			s := anyState.Draw(t, "state")
			m.Set(r, s)
			layers = append(layers, m)
			for p := max(r.First, within.First); p < min(r.End, within.End); p++ {
				want[p] = max(want[p], s)
			}
		}
		require.True(t, want == spanned(t, within, layers...))
	})
}

func TestAMapsNotesTakeABitForEachPositionAtWorstAndGoWithIt(t *testing.T) {
	const count = 100 * chunkSize
	set := newSet(t)
	m := &Map{}
	noted := func() (bytes int) {
		commit(t, set, func(notes journal.Notes) { m.Flush(notes, set.Journal, "held/a/") })
		for _, note := range set.Journal.Notes("held/") {
			bytes += len(note)
		}
		return bytes
	}
	m.Set(envelope.Run{End: count}, envelope.Pending)
	assert.Equal(t, count/chunkSize, noted())
	for p := uint64(0); p < count; p += 2 {
		m.Set(envelope.Run{First: p, End: p + 1}, envelope.Unsaid)
	}
	assert.Equal(t, count/8+count/chunkSize, noted())
	m.Set(Everywhere, envelope.Unsaid)
	assert.Zero(t, noted())
}

func TestADigestTellsRunsAndStatesApart(t *testing.T) {
	seen := map[Digest]bool{}
	for first := range uint64(20) {
		for end := first + 1; end < 20; end++ {
			for _, s := range []envelope.State{envelope.Pending, envelope.Delayed, envelope.Retrying} {
				var d Digest
				d.Add(envelope.Run{First: first, End: end}, s)
				require.False(t, seen[d])
				seen[d] = true
			}
		}
	}
}

func TestAMapThatIsNeverFlushedRemembersNothingOfWhatHasGone(t *testing.T) {
	m := &Map{}
	for first := uint64(0); first < 100*chunkSize; first += 700 {
		r := envelope.Run{First: first, End: first + 700}
		m.Set(r, envelope.Pending)
		m.Set(r, envelope.Unsaid)
	}
	require.Empty(t, m.of(envelope.Pending).changed)
}
