package receipts_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/testkit/memfs"
)

// scattered is how many messages the lane in these tests begins with. Every second message is delayed, and the rest are
// delivered.
const scattered = 20_000

// A crowdedLane is a Tracker with many unsettled messages on one lane. It also keeps the states that the lane's sender
// has learned from receipts.
type crowdedLane struct {
	t        *testing.T
	journal  *journal.Journal
	tracker  *receipts.Tracker
	believed positions.Map
	end      uint64
}

func newCrowdedLane(t *testing.T) *crowdedLane {
	j, err := journal.Open(journal.Options{FS: memfs.New(), Dir: "/j"})
	require.NoError(t, err)
	t.Cleanup(func() { _ = j.Close() })
	l := &crowdedLane{t: t, journal: j, tracker: receipts.Open(j)}
	l.take(scattered)
	var even, odd []uint64
	for p := uint64(0); p < scattered; p += 2 {
		even = append(even, p)
		odd = append(odd, p+1)
	}
	l.update(envelope.Delivered, even...)
	l.update(envelope.Delayed, odd...)
	l.ask()
	return l
}

func (l *crowdedLane) take(n uint64) {
	r := envelope.Run{First: l.end, End: l.end + n}
	l.end = r.End
	l.tracker.Add("hook", routing.Sources{1: {r}})
	mark := receipts.Mark{Mark: envelope.Mark{Lane: 1, Position: l.end}}
	key, value := mark.Note()
	require.NoError(l.t, l.journal.Append(journal.Commit{Notes: journal.Notes{key: value}}))
	l.believed.Set(r, envelope.Pending)
}

func (l *crowdedLane) update(s envelope.State, at ...uint64) {
	var runs envelope.Runs
	for _, p := range at {
		runs = runs.Add(p, p+1)
	}
	l.tracker.Update("hook", routing.Sources{1: runs}, s)
}

func (l *crowdedLane) query(from uint64) envelope.Query {
	q := envelope.Query{Lane: 1}
	var digest positions.Digest
	for r, s := range positions.Spans(envelope.Run{First: from, End: l.end}, &l.believed) {
		if q.Len() == 0 {
			q.First = r.First
		}
		q.End = r.End
		digest.Add(r, s)
	}
	q.Digest = uint64(digest)
	return q
}

// believe updates the fake sender's states from a receipt. It returns the receipt's size, in spans (ranges of positions
// with one state).
func (l *crowdedLane) believe(receipt envelope.Receipt) int {
	for run, s := range receipt.All {
		changes := l.believed.Changes(run, s)
		if s.Settled() {
			s = envelope.Unsaid
		}
		for _, r := range changes {
			l.believed.Set(r, s)
		}
	}
	return len(receipt.Spans)
}

// ask acts as a sender that asks for the receipts of all its unsettled messages, in as many queries as it takes. It
// returns the total size of the answers, in spans (ranges of positions with one state).
func (l *crowdedLane) ask() (spans int) {
	for q := l.query(0); q.Len() > 0; {
		receipt := l.tracker.Answer(q, envelope.MaxSpans)
		spans += l.believe(receipt)
		q = l.query(receipt.End())
	}
	return spans
}

func TestAnAnswersSizeFollowsWhatHasChanged(t *testing.T) {
	l := newCrowdedLane(t)
	for i := range uint64(3) {
		l.take(2)
		l.update(envelope.Delayed, l.end-2)
		l.update(envelope.Delivered, l.end-1, 1+2*i)
		l.update(envelope.Retrying, 9001+2*i)
		l.update(envelope.Dead("refused"), 9001+2*i, 15001+2*i)
		assert.Less(t, l.ask(), 12)
		assert.Equal(t, envelope.Delayed, l.believed.At(l.end-2))
		assert.Equal(t, envelope.Unsaid, l.believed.At(l.end-1))
		assert.Equal(t, envelope.Unsaid, l.believed.At(1+2*i))
		assert.Equal(t, envelope.Dead("refused"), l.believed.At(9001+2*i))
		assert.Equal(t, envelope.Dead("refused"), l.believed.At(15001+2*i))
	}
}

func TestTheNextAnswerMakesUpForALostOne(t *testing.T) {
	l := newCrowdedLane(t)
	l.update(envelope.Delivered, 101)
	l.tracker.Answer(l.query(0), envelope.MaxSpans)
	l.update(envelope.Delivered, 19_001)
	l.ask()
	assert.Equal(t, envelope.Unsaid, l.believed.At(101))
	assert.Equal(t, envelope.Unsaid, l.believed.At(19_001))
}

func TestAPushLeavesOutWhatLiesBetweenTheChanges(t *testing.T) {
	l := newCrowdedLane(t)
	w := l.tracker.NewWatcher(func() {})
	w.Watch(1)
	l.update(envelope.Dead("refused"), 1, 19_999)
	assert.Equal(t, 3, l.believe(w.Take(l.end)))
	assert.Equal(t, envelope.Dead("refused"), l.believed.At(19_999))
	assert.Equal(t, 1, l.ask())
}

func TestAQueryThatCrossesAPushIsCheapAndALostPushIsMadeUpFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newCrowdedLane(t)
		w := l.tracker.NewWatcher(func() {})
		w.Watch(1)
		l.update(envelope.Delivered, 19_001)
		// Take a receipt and drop it, as if it were lost on its way to the sender.
		w.Take(l.end)
		assert.Equal(t, 1, l.ask())

		for i := uint64(0); l.believed.At(19_001) != envelope.Unsaid; i++ {
			require.LessOrEqual(t, i, uint64(60), "the pushes never pause")
			time.Sleep(time.Second)
			l.update(envelope.Delivered, 1+2*i)
			l.believe(w.Take(l.end))
			l.ask()
		}
	})
}
