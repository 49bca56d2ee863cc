package queue

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
)

// Cursor returns where the next read begins.
func (q *Queue) Cursor() Cursor {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.progress.Cursor
}

// Acknowledge moves the cursor past a batch, and counts its messages as delivered. The caller must already have parked
// the batch's records that need parking. The second argument, the receiver's name, is ignored, because a delivery is
// final.
func (q *Queue) Acknowledge(b *Batch, _ string) {
	q.observer.Delivered(b.sources)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.progress.Finished = q.progress.Finished.Plus(b.finished)
	q.progress.Delivered += uint64(b.Count)
	q.moveTo(b.End)
}

// Pass moves the cursor past a batch, but does not count or report its messages as delivered. From now on the caller is
// responsible for tracking those messages.
func (q *Queue) Pass(b *Batch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.progress.Finished = q.progress.Finished.Plus(b.finished)
	q.moveTo(b.End)
}

// PassRuns marks some queued records after the cursor as done with, and does not move the cursor. It does not count or
// report them as delivered. tally is the records' count and bytes.
func (q *Queue) PassRuns(runs envelope.Runs, tally journal.Tally) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, run := range runs {
		q.done.AddRun(run)
		q.reopened.RemoveRun(run)
		q.changed = true
	}
	q.progress.Finished = q.progress.Finished.Plus(tally)
}

// ForgetRun deletes what PassRuns has noted about some records that have since been freed.
func (q *Queue) ForgetRun(run envelope.Run) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.done.RemoveRun(run)
	q.changed = true
}

// Finish takes one record out of the queue: as delivered if delivered is set, and otherwise as a duplicate. Earlier
// records may still be queued.
func (q *Queue) Finish(r Passed, delivered bool) {
	q.observer.DeliveredOne(r.Source)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.finished(r.Position) {
		return
	}
	p := &q.progress
	q.done.Add(r.Position)
	p.Finished = p.Finished.Plus(r.Tally)
	if delivered {
		p.Delivered++
	}
	delete(p.Attempts, r.Position)
	q.changed = true
}

// Finished reports whether a record has been sent or found to be a duplicate, or lies before the cursor.
func (q *Queue) Finished(position uint64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.finished(position)
}

func (q *Queue) finished(position uint64) bool {
	p := &q.progress
	finishedEarlier := position < p.ReopenedTo && !q.reopened.Has(position)
	return position < p.Cursor.Position || q.done.Has(position) || finishedEarlier
}

// Failed records how many attempts to deliver a record have failed so far. The record stays queued.
func (q *Queue) Failed(position uint64, attempts int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.progress.Attempts[position] = attempts
	q.changed = true
}

// MoveTo moves the cursor forward, past records that have all left the queue.
func (q *Queue) MoveTo(c Cursor) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if c.Position > q.progress.Cursor.Position {
		q.moveTo(c)
	}
}

func (q *Queue) moveTo(c Cursor) {
	p := &q.progress
	// Another goroutine has moved the cursor further meanwhile.
	if q.routes.Shared != "" && c.Position < p.Cursor.Position {
		return
	}
	q.reopened.RemoveRun(envelope.Run{First: p.Cursor.Position, End: c.Position})
	if c.Position >= p.ReopenedTo {
		p.ReopenedTo = 0
	}
	p.Cursor = c
	q.changed = true
}

// Rewind undoes Acknowledge for a batch: it moves the cursor back to the batch's start, and corrects the counts. The
// batch must end at the cursor.
func (q *Queue) Rewind(b *Batch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	p := &q.progress
	p.Finished = p.Finished.Minus(b.finished)
	p.Delivered -= min(p.Delivered, uint64(b.Count))
	p.Cursor.Place = b.From.Place
	p.Cursor.Routed = 0
	p.Cursor.SkipHash -= b.End.SkipHash - b.From.SkipHash
	q.saved = min(q.saved, p.Cursor.Position)
	q.changed = true
}

// Reopen queues some records that were already sent again, at their old positions in the journal. tally is their count
// and bytes. The cursor goes back to the first of these records. The other sent records after that position are not
// sent again.
func (q *Queue) Reopen(runs envelope.Runs, tally journal.Tally) {
	q.mu.Lock()
	defer q.mu.Unlock()
	p := &q.progress
	for _, run := range runs {
		q.reopened.AddRun(run)
		q.done.RemoveRun(run)
	}
	p.Finished = p.Finished.Minus(tally)
	if len(runs) > 0 && runs[0].First < p.Cursor.Position {
		p.ReopenedTo = p.Furthest()
		p.Cursor.Place = journal.Place{Position: runs[0].First}
		p.Cursor.Routed = 0
	}
	q.changed = true
}

// AddReopened adds to a bitmap the positions of the records that were queued a second time, and that still wait.
func (q *Queue) AddReopened(to *positions.Bitmap) {
	q.mu.Lock()
	defer q.mu.Unlock()
	to.AddAll(q.reopened)
}

// Ahead returns the given cursor moved to the journal's end, if the queue has no record in between. Otherwise it
// returns the cursor unchanged. It reads no records.
func (q *Queue) Ahead(c Cursor) Cursor { return q.routes.Ahead(c, q.dir.Messages.Head()) }

// CatchUp moves the queue's cursor to the journal's head (its end), if the queue has no record in between. Once the
// cursor is at the head, records that were lost to journal damage are counted as finished, so they no longer look
// pending.
func (q *Queue) CatchUp() { q.CatchUpTo(q.dir.Messages.Head()) }

// CatchUpTo moves the queue's cursor up to an end of the journal that the caller read earlier, if the queue has no
// record in between. For a queue that shares records with other queues, as a site's does, any goroutine may call it.
func (q *Queue) CatchUpTo(head journal.Head) {
	q.mu.Lock()
	defer q.mu.Unlock()
	p := &q.progress
	ahead := q.routes.Ahead(p.Cursor, head)
	if q.routes.Shared != "" && ahead.Position < head.Position && q.drained(head) {
		ahead = q.routes.CursorAt(ahead, head)
		// The saved count of this queue's records before the cursor is too low. Save it again, or it could be mistaken
		// for damage.
		q.changed = true
	}
	if p.ReopenedTo > 0 && ahead != p.Cursor {
		q.moveTo(ahead)
	} else {
		p.Cursor = ahead
		if !q.changed { // The queue has no record between the saved cursor and the new one, so no Save is needed.
			q.saved = p.Furthest()
		}
	}

	head = q.dir.Messages.Head()
	if p.Cursor.Position < head.Position {
		return
	}
	// Count every routed record that was not parked or discarded as sent. If damage destroyed the journal's end, more
	// records may be parked or discarded than routed. The unsigned difference then wraps around, and the two counts
	// still add up to the routed records.
	routed := q.routes.Total(head)
	skipped := q.tallies.skipped
	p.Finished = journal.Tally{Count: routed.Count - skipped.Count, Bytes: routed.Bytes - skipped.Bytes}
	if p.Miscounted && p.Cursor.Position == head.Position {
		p.Cursor = q.routes.CursorAt(p.Cursor, head)
		p.Miscounted = false
		q.changed = true
	}
}

// drained reports whether the queue has nothing left to read between its cursor and head, the end of the journal. The
// caller holds q.mu.
//
// For a queue with two routes, the cursor's count of earlier records is not exact, because a journal entry has the
// running totals only of the routes that it uses. So drained checks that the records that have left the queue add up to
// all the records routed up to head. That check is not valid if a record after head has already left the queue, so
// drained then returns false.
func (q *Queue) drained(head journal.Head) bool {
	p := &q.progress
	skipped := q.tallies.skipped
	if p.Miscounted || p.Finished.Plus(skipped) != q.routes.Total(head) || p.ReopenedTo > head.Position {
		return false
	}
	end := q.dir.Messages.Head().Position
	if q.done.Reader().Any(head.Position, end) {
		return false
	}
	return skipped.Count == 0 || !q.Skipped().Reader().Any(p.Cursor.Position, end)
}

// distrustNotes marks the queue's saved counts as unreliable. It is called when the node finds journal damage at its
// start. The queue must then read the entries up to the journal's head, and cannot jump there by comparing counts.
//
// If damage destroyed a route's last entries, the route's total count has decreased. New records could bring the total
// back to its old value, and would then be mistaken for finished records.
func (q *Queue) distrustNotes() {
	q.mu.Lock()
	p := &q.progress
	p.Cursor.Routed = min(p.Cursor.Routed, q.routes.Total(q.dir.Messages.Head()).Count)
	if q.routes.Shared != "" {
		// Count the records before the cursor from zero: damage may have lowered the total of either of the queue's two
		// routes.
		p.Cursor.Routed = 0
	}
	// Forget the records that were queued a second time, if the cursor has passed them. Damage may have undone their
	// earlier removal.
	q.reopened.RemoveBefore(p.Cursor.Position)
	if p.ReopenedTo == 0 {
		q.reopened.RemoveBefore(envelope.MaxPosition)
	}
	p.Miscounted = true
	q.changed = true
	q.mu.Unlock()
	q.CatchUp()
}
