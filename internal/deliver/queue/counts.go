package queue

import (
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
)

// Counts say what has become of a queue's messages.
type Counts struct {
	Queued     journal.Tally
	Parked     parked.Summary
	Delivered  uint64
	Duplicates uint64 // only the copies that had waited on another node's claim; the deduper counts the others
	Superseded uint64
}

// Add adds another queue's counts.
func (c *Counts) Add(other *Counts) {
	c.Queued = c.Queued.Plus(other.Queued)
	c.Delivered += other.Delivered
	c.Duplicates += other.Duplicates
	c.Superseded += other.Superseded
	c.Parked.Bytes += other.Parked.Bytes
	c.Parked.DeadBytes += other.Parked.DeadBytes
	for state, n := range other.Parked.Count {
		c.Parked.Count[state] += n
	}
}

// Pending returns the messages that are queued or parked, without the dead letters.
func (c *Counts) Pending() journal.Tally {
	return c.Queued.Plus(journal.Tally{Count: c.Parked.Pending(), Bytes: c.Parked.Bytes})
}

// Counts returns the queue's counts. A message that is being parked may be counted twice, but is never missed.
func (q *Queue) Counts() (c Counts) {
	c.Queued, _ = q.Queued()
	c.Parked = q.Parked()
	q.mu.Lock()
	defer q.mu.Unlock()
	c.Delivered = q.progress.Delivered + q.tallies.delivered
	c.Duplicates = q.progress.Duplicates + q.tallies.duplicates
	c.Superseded = q.tallies.superseded
	return c
}

// Queued returns the tally of the queued records, and of those among them that have a delay and are not parked yet.
func (q *Queue) Queued() (all, delayed journal.Tally) {
	q.mu.Lock()
	defer q.mu.Unlock()
	p := &q.progress
	head := q.dir.Messages.Head()
	if p.Cursor.Position >= head.Position {
		return all, delayed
	}
	delayed = head.Totals.Of(q.routes.delayed).Minus(p.Cursor.Delayed)
	if delayed.Count > 0 {
		delayed.Count -= min(delayed.Count, q.skippedAhead(head)) // A webhook parks them ahead of its cursor.
	}
	return q.routes.Total(head).Minus(p.Finished.Plus(q.tallies.skipped)), delayed
}

// skippedAhead returns how many records after the cursor are skipped. The caller holds q.mu.
func (q *Queue) skippedAhead(head journal.Head) uint64 {
	c := &q.counted
	cursor := q.progress.Cursor.Position
	if c.cursor != cursor || c.skipped != q.tallies.skipped.Count {
		c.cursor = cursor
		c.skipped = q.tallies.skipped.Count
		c.ahead = uint64(q.Skipped().Reader().Count(cursor, head.Position))
	}
	return c.ahead
}

// Parked describes the parked messages.
func (q *Queue) Parked() parked.Summary { return q.dir.Parked.Summary(q.name) }

// ParksAny reports whether any message is parked, or is a dead letter.
func (q *Queue) ParksAny() bool {
	s := q.Parked()
	return s.Pending()+s.Count[parked.Dead] > 0
}

// RequeuedTo returns a position after every requeued record of the queue.
func (q *Queue) RequeuedTo() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.requeuedTo
}

// RequeuedAhead reports whether a requeued record may still be queued.
func (q *Queue) RequeuedAhead() bool { return q.Cursor().Position < q.RequeuedTo() }

// Ended returns how many records have been finished or skipped.
func (q *Queue) Ended() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.progress.Finished.Count + q.tallies.skipped.Count
}
