package queue

import (
	"maps"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// A State is what has become of a record in one queue.
type State uint8

// The states.
const (
	Queued    State = iota
	Skipped         // The record was parked or discarded. The parked store or a later record has the rest of its story.
	Duplicate       // The record is never sent. The cursor may not have passed it yet.
	Finished        // A receiver has taken the record.
)

// A View gives the states of one queue's records. Sending, search, replay and discard all ask it. It is for one
// goroutine.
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

// View returns a view with the cursor and the finished records of this moment. It may also see records that are
// skipped later. verdicts are those at the queue's sink, or nil.
func (q *Queue) View(verdicts *deduper.Verdicts) *View {
	q.mu.Lock()
	defer q.mu.Unlock()
	return &View{
		cursor:     q.progress.Cursor.Position,
		done:       q.done.Clone().Reader(),
		doneTo:     q.done.End(),
		reopenedTo: q.progress.ReopenedTo,
		reopened:   q.reopened.Clone().Reader(),
		skipped:    q.Skipped().Reader(),
		verdicts:   verdicts,
		attempts:   maps.Clone(q.progress.Attempts),
	}
}

// Snapshot is View, but sees no later change at all.
func (q *Queue) Snapshot(verdicts *deduper.Verdicts) *View {
	v := q.View(verdicts)
	// The skipped set is read second. Otherwise a record that was parked and passed meanwhile would look finished.
	v.skipped = q.Skipped().Load().Reader()
	return v
}

// Position returns the position of the cursor, before which nothing is queued.
func (v *View) Position() uint64 { return v.cursor }

// Furthest returns the furthest position that the cursor has reached.
func (v *View) Furthest() uint64 { return max(v.cursor, v.reopenedTo) }

// PassedTo returns a position from which on no record is finished.
func (v *View) PassedTo() uint64 { return max(v.Furthest(), v.doneTo) }

// Attempts returns how many calls have failed for a queued record.
func (v *View) Attempts(position uint64) int { return v.attempts[position] }

// State returns the state of the record at a position, given the meta of an entry that routes it to the queue.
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

// Passed reports whether the queue has come past a record, be it finished or a duplicate.
func (v *View) Passed(position uint64) bool {
	return position < v.cursor || v.done.Has(position) || (position < v.reopenedTo && !v.reopened.Has(position))
}

// Withdrawn reports whether a record has left the queue ahead of the cursor, or was skipped.
func (v *View) Withdrawn(position uint64) bool {
	return v.skipped.Has(position) || v.done.Has(position)
}

// noneQueued reports whether all of [from, to) lies between reopened records, and so is finished.
func (v *View) noneQueued(from, to uint64) bool {
	return to <= v.reopenedTo && !v.reopened.Any(from, to)
}

// allQueued reports whether every record in [from, to) is queued, and dedupe lets it through.
func (v *View) allQueued(from, to uint64) bool {
	end := min(to, v.reopenedTo)
	if from < end && v.reopened.Count(from, end) < int(end-from) {
		return false
	}
	return from >= v.cursor && !v.skipped.Any(from, to) && !v.done.Any(from, to) && v.verdicts.AllDeliver(from, to)
}
