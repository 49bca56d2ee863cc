package queue

import (
	"maps"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// A State is what has become of a record at one destination.
type State uint8

// The states.
const (
	Queued    State = iota
	Skipped         // it was parked or discarded, or passed a site by, so the parked store or a later record tells the rest
	Duplicate       // it is never sent; the cursor may not have passed it yet
	Delivered
	Forwarded // another relay has it, and has not settled it
	Ended     // it was superseded, or discarded after it was forwarded
)

// A View gives the state of one destination's records. Sending, search, replay and discard all ask
// it. It is for one goroutine.
type View struct {
	cursor   uint64
	done     *positions.Reader
	skipped  *positions.Reader
	verdicts *deduper.Verdicts
	attempts map[uint64]int

	sentTo      uint64
	again, lost *positions.Reader
	far         []*positions.Map // only in a Snapshot
}

// view takes the cursor and the finished records as they are now.
func (q *Queue) view(skipped *positions.Reader, verdicts *deduper.Verdicts) *View {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.lockedView(skipped, verdicts)
}

func (q *Queue) lockedView(skipped *positions.Reader, verdicts *deduper.Verdicts) *View {
	p := &q.progress
	return &View{
		cursor:   p.Cursor.Position,
		done:     q.done.Clone().Reader(),
		skipped:  skipped,
		verdicts: verdicts,
		attempts: maps.Clone(p.Attempts),
		sentTo:   p.SentTo,
		again:    q.again.Clone().Reader(),
		lost:     q.lost.Clone().Reader(),
	}
}

// Snapshot returns a view of this moment, given the verdicts at the destination.
func (q *Queue) Snapshot(verdicts *deduper.Verdicts) *View {
	q.mu.Lock()
	v := q.lockedView(nil, verdicts)
	for _, m := range append(q.layers(), q.farEnds) {
		v.far = append(v.far, m.Clone())
	}
	q.mu.Unlock()
	v.skipped = q.passedOver().Reader() // second, or one that was parked and passed meanwhile would look delivered
	return v
}

// Unsettled returns a position before which nothing is queued, forwarded or ended.
func (v *View) Unsettled() uint64 { return min(v.cursor, positions.First(v.far...)) }

// Far returns the state at the far end of a record that is Forwarded or Ended.
func (v *View) Far(position uint64) (s envelope.State) {
	for _, m := range v.far {
		s = max(s, m.At(position))
	}
	return s
}

// Cursor returns the position before which nothing is queued.
func (v *View) Cursor() uint64 { return v.cursor }

// Attempts returns how many calls have failed for a queued record.
func (v *View) Attempts(position uint64) int { return v.attempts[position] }

// State returns the state of the record at a position, in an entry that routes it to the destination.
func (v *View) State(position uint64, meta routing.Meta) State {
	switch far := v.Far(position); {
	case far.Settled():
		return Ended
	case far != envelope.Unsaid:
		return Forwarded
	case v.skipped.Has(position):
		return Skipped
	case meta.Has(routing.Duplicate) || v.verdicts.Of(position) == dedupe.Duplicate:
		return Duplicate
	case meta.Has(routing.Delivered) || v.finished(position):
		return Delivered
	}
	return Queued
}

func (v *View) finished(position uint64) bool {
	return position < v.cursor || v.done.Has(position) || (position < v.sentTo && !v.again.Has(position))
}

// noneQueued reports whether a resend passes over all of [from, to).
func (v *View) noneQueued(from, to uint64) bool { return to <= v.sentTo && !v.again.Any(from, to) }

// allQueued reports whether every record in [from, to) is queued, and may go as it is.
func (v *View) allQueued(from, to uint64) bool {
	if resent := min(
		to,
		v.sentTo,
	); from < resent &&
		(v.again.Count(from, resent) < int(resent-from) || v.lost.Any(from, resent)) {
		return false
	}
	return from >= v.cursor && !v.skipped.Any(from, to) && !v.done.Any(from, to) && v.verdicts.AllDeliver(from, to)
}
