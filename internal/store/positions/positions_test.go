package positions

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/testkit/memfs"
)

const limit = 3 * chunkSize

// position generates positions, many of them near the boundary between two chunks.
var position = rapid.OneOf(rapid.Uint64Range(0, limit-1), rapid.Uint64Range(chunkSize-10, chunkSize+10))

func newSet(t require.TestingT) Set {
	j, err := journal.Open(journal.Options{FS: memfs.New(), Dir: "/j"})
	require.NoError(t, err)
	return Set{j, "left/a/"}
}

func commit(t require.TestingT, s Set, change func(journal.Notes)) {
	notes := journal.Notes{}
	change(notes)
	require.NoError(t, s.Journal.Append(journal.Commit{Notes: notes}))
}

// agrees checks that every method of a Reader gives the same answer as model, a plain map of the same positions.
func agrees(t *rapid.T, model map[uint64]bool, r *Reader) {
	from := position.Draw(t, "from")
	to := position.Draw(t, "to")
	all := slices.Sorted(maps.Keys(model))
	require.Equal(t, all, slices.Collect(r.All(0, limit)))
	within := slices.DeleteFunc(all, func(p uint64) bool { return p < from || p >= to })
	require.Equal(t, len(within), r.Count(from, to))
	require.Equal(t, len(within) > 0, r.Any(from, to))
	require.Equal(t, model[from], r.Has(from))
}

func TestASetHoldsWhatWasAddedAndNotRemoved(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSet(t)
		model := map[uint64]bool{}
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				added := rapid.SliceOf(position).Draw(t, "added")
				commit(t, s, func(notes journal.Notes) { s.Add(notes, added) })
				for _, p := range added {
					model[p] = true
				}
			},
			"remove": func(t *rapid.T) {
				from := position.Draw(t, "from")
				to := position.Draw(t, "to")
				keep := &Bitmap{}
				for _, p := range rapid.SliceOf(position).Draw(t, "kept") {
					keep.Add(p)
				}
				commit(t, s, func(notes journal.Notes) { s.Remove(notes, from, to, keep) })
				maps.DeleteFunc(model, func(p uint64, _ bool) bool { return from <= p && p < to && !keep.Has(p) })
			},
			"": func(t *rapid.T) {
				agrees(t, model, s.Reader())
				agrees(t, model, s.Load().Reader())
			},
		})
		commit(t, s, func(notes journal.Notes) { s.Remove(notes, 0, limit, nil) })
		require.Empty(t, s.Journal.Notes(""), "an empty set has no note")
	})
}

func TestAFlushMakesASetEqualToItsBitmap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSet(t)
		b := &Bitmap{}
		model := map[uint64]bool{}
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				p := position.Draw(t, "added")
				before := b.Clone()
				b.Add(p)
				agrees(t, model, before.Reader())
				model[p] = true
			},
			"remove": func(t *rapid.T) {
				end := position.Draw(t, "end")
				b.RemoveBefore(end)
				maps.DeleteFunc(model, func(p uint64, _ bool) bool { return p < end })
			},
			"flush": func(t *rapid.T) {
				commit(t, s, func(notes journal.Notes) { b.Flush(notes, s) })
				agrees(t, model, s.Reader())
				again := journal.Notes{}
				b.Flush(again, s)
				require.Empty(t, again, "only changes are written")
			},
			"": func(t *rapid.T) {
				agrees(t, model, b.Reader())
				require.Equal(t, len(model) == 0, b.Empty())
			},
		})
	})
}

// The encoding of a set of positions is stored in data directories, and receivers store sums of the positions' hashes.
// A change to either would make existing data unreadable.
func TestTheStoredFormsDoNotChange(t *testing.T) {
	notes := journal.Notes{}
	newSet(t).Add(notes, []uint64{17, 33, 26*chunkSize + 1023})
	assert.Equal(t, journal.Notes{"left/a/0": {2, 0b10, 0, 0b10}, "left/a/1a": {127, 0x80}}, notes)
	assert.Equal(t, []uint64{0x17fb89ee9dcab42a, 0x604dacf5f345e4a8}, []uint64{Hash(0), Hash(1000)})
}

func TestOtherNotesUnderASetsPrefixAreLeftAlone(t *testing.T) {
	s := newSet(t)
	commit(t, s, func(notes journal.Notes) { notes["left/a/total"] = []byte{0, 1} })
	commit(t, s, func(notes journal.Notes) { s.Remove(notes, 0, limit, nil) })
	assert.True(t, s.Load().Empty())
	assert.Len(t, s.Journal.Notes(""), 1)
}
