package queue

import (
	"maps"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// A State says what has happened to a record in one queue.
type State uint8

// These are the states that a record can have in a queue.
const (
	Queued    State = iota
	Skipped         // The record was parked or discarded. If parked, it is now in the parked store, or was requeued.
	Duplicate       // Dedupe found the record to be a duplicate, so it is never sent. It may lie after the cursor.
	Finished        // A receiver has taken the record.
)

// A View gives the states of one queue's records. Sending, search, replay and discard all use a View. Only one
// goroutine may use it.
type View struct {
	cursor     uint64
	done       *positions.Reader
	doneTo     uint64
	reopenedTo uint64
	reopened   *positions.Reader
	skipped    *positions.Reader
	verdicts   *deduper.Verdicts
	attempts   map[uint64]int
}

// View returns a view of the states of the queue's records. The cursor and the sent records are fixed at the time of
// this call, but the view may also see records that are parked or discarded later. verdicts are dedupe's decisions for
// the queue's sink, and may be nil.
func (q *Queue) View(verdicts *deduper.Verdicts) *View {
	q.mu.Lock()
	defer q.mu.Unlock()
	return &View{
		cursor:     q.progress.Cursor.Position,
		done:       q.done.Clone().Reader(),
		doneTo:     q.done.End(),
		reopenedTo: max(q.progress.ReopenedTo, q.routes.Since),
		reopened:   q.reopened.Clone().Reader(),
		skipped:    q.Skipped().Reader(),
		verdicts:   verdicts,
		attempts:   maps.Clone(q.progress.Attempts),
	}
}

// Snapshot returns a view of the states of the queue's records that sees no later change, not even a record that is
// parked or discarded later.
func (q *Queue) Snapshot(verdicts *deduper.Verdicts) *View {
	v := q.View(verdicts)
	// Read the cursor first, and then the positions of the parked and discarded records. In the opposite order, a
	// record could be parked and passed by the cursor between the two reads, and would then look sent.
	v.skipped = q.Skipped().Load().Reader()
	return v
}

// Position returns the position of the cursor, before which nothing is queued.
func (v *View) Position() uint64 { return v.cursor }

// Furthest returns the furthest position that the cursor has reached.
func (v *View) Furthest() uint64 { return max(v.cursor, v.reopenedTo) }

// PassedTo returns a position such that no record at or after it has been sent, or passed as a duplicate.
func (v *View) PassedTo() uint64 { return max(v.Furthest(), v.doneTo) }

// Attempts returns how many attempts to deliver the queued record at a position have failed.
func (v *View) Attempts(position uint64) int { return v.attempts[position] }

// State returns the state of the record at a position, which must be routed to the queue. meta is the metadata of the
// journal entry that holds the record.
func (v *View) State(position uint64, meta routing.Meta) State {
	switch {
	case v.skipped.Has(position):
		return Skipped
	case meta.Has(routing.Duplicate) || v.verdicts.Of(position) == dedupe.Duplicate:
		return Duplicate
	case meta.Has(routing.Delivered) || v.Passed(position):
		return Finished
	}
	return Queued
}

// Passed reports whether the queue is done with a record: the cursor has passed the record and it is not queued again,
// or the record was finished ahead of the cursor. A duplicate counts too.
func (v *View) Passed(position uint64) bool {
	return position < v.cursor || v.done.Has(position) || (position < v.reopenedTo && !v.reopened.Has(position))
}

// Withdrawn reports whether a record was parked or discarded, or was delivered before the cursor reached it.
func (v *View) Withdrawn(position uint64) bool {
	return v.skipped.Has(position) || v.done.Has(position)
}

// noneQueued reports whether [from, to) is known to have no queued record after the cursor has moved back for a resend.
// That is so if the cursor had passed the whole range before, and no record in the range was queued again.
func (v *View) noneQueued(from, to uint64) bool {
	return to <= v.reopenedTo && !v.reopened.Any(from, to)
}

// allQueued reports whether every record in [from, to) is queued, and dedupe allows the delivery of each one.
func (v *View) allQueued(from, to uint64) bool {
	end := min(to, v.reopenedTo)
	if from < end && v.reopened.Count(from, end) < int(end-from) {
		return false
	}
	return from >= v.cursor && !v.skipped.Any(from, to) && !v.done.Any(from, to) && v.verdicts.AllDeliver(from, to)
}
