package queue

import (
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
)

// Counts say what has become of a queue's messages.
type Counts struct {
	Queued    journal.Tally
	Parked    parked.Summary
	Delivered uint64
	// Duplicates counts only the duplicates that first waited because another node had claimed them. deduper.Deduper
	// counts all other duplicates.
	Duplicates uint64
	Superseded uint64
	Dropped    uint64 // the messages that were dropped to make room
}

// Add adds another queue's counts.
func (c *Counts) Add(other *Counts) {
	c.Queued = c.Queued.Plus(other.Queued)
	c.Delivered += other.Delivered
	c.Duplicates += other.Duplicates
	c.Superseded += other.Superseded
	c.Dropped += other.Dropped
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
	c.Dropped = q.tallies.dropped
	return c
}

// Queued returns the count and the bytes of the queued records (all). It also counts the queued records that have a
// delay, and are not parked yet (delayed).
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
		// Subtract the records after the cursor that are parked or discarded: a webhook parks delayed records before
		// its cursor reaches them.
		delayed.Count -= min(delayed.Count, q.skippedAhead(head))
	}
	return q.routes.Total(head).Minus(p.Finished.Plus(q.tallies.skipped)), delayed
}

// skippedAhead returns how many records after the cursor are parked or discarded. The caller holds q.mu.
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

// Parked returns the counts and sizes of the queue's parked messages and dead letters.
func (q *Queue) Parked() parked.Summary { return q.dir.Parked.Summary(q.name) }

// ParksAny reports whether the queue has any parked message or dead letter.
func (q *Queue) ParksAny() bool {
	s := q.Parked()
	return s.Pending()+s.Count[parked.Dead] > 0
}

// RequeuedTo returns a position that lies after every record that was moved from the parked store back to this queue.
func (q *Queue) RequeuedTo() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.requeuedTo
}

// RequeuedAhead reports whether a record that was moved back from the parked store may still be queued.
func (q *Queue) RequeuedAhead() bool { return q.Cursor().Position < q.RequeuedTo() }

// Ended returns how many records have left the queue: sent, dropped as duplicates, parked or discarded.
func (q *Queue) Ended() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.progress.Finished.Count + q.tallies.skipped.Count
}
