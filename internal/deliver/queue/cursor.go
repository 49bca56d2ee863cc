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

// Acknowledge moves the cursor past a batch whose messages are delivered, and whose Park is committed. The
// receiver's name is not needed, since a delivery is final.
func (q *Queue) Acknowledge(b *Batch, _ string) {
	q.observer.Delivered(b.sources)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.progress.Finished = q.progress.Finished.Plus(b.finished)
	q.progress.Delivered += uint64(b.Count)
	q.moveTo(b.End)
}

// Pass moves the cursor past a batch, but does not count or report its messages as delivered. From now on the
// caller answers for them.
func (q *Queue) Pass(b *Batch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.progress.Finished = q.progress.Finished.Plus(b.finished)
	q.moveTo(b.End)
}

// PassRuns is Pass for some queued records after the cursor, given their tally. The cursor stays where it is.
func (q *Queue) PassRuns(runs envelope.Runs, tally journal.Tally) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, run := range runs {
		q.done.AddRun(run)
		q.changed = true
	}
	q.progress.Finished = q.progress.Finished.Plus(tally)
}

// Finish notes that one record is delivered, or else is a duplicate. Earlier records may still be queued.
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

// Finished reports whether a record is finished, or lies before the cursor.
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

// Failed notes how many calls have failed for a record that stays queued.
func (q *Queue) Failed(position uint64, attempts int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.progress.Attempts[position] = attempts
	q.changed = true
}

// MoveTo moves the cursor forward, past records that are all finished or skipped.
func (q *Queue) MoveTo(c Cursor) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if c.Position > q.progress.Cursor.Position {
		q.moveTo(c)
	}
}

func (q *Queue) moveTo(c Cursor) {
	p := &q.progress
	if q.routes.Shared != "" && c.Position < p.Cursor.Position { // Another goroutine has called CatchUpTo meanwhile.
		return
	}
	q.reopened.RemoveRun(envelope.Run{First: p.Cursor.Position, End: c.Position})
	if c.Position >= p.ReopenedTo {
		p.ReopenedTo = 0
	}
	p.Cursor = c
	q.changed = true
}

// Rewind moves the cursor back to the start of a batch that ends at the cursor, and undoes its Acknowledge.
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

// Reopen queues some finished records again where they lie, given their tally. The cursor goes back to the first
// of them. The finished records between them stay finished.
func (q *Queue) Reopen(runs envelope.Runs, tally journal.Tally) {
	q.mu.Lock()
	defer q.mu.Unlock()
	p := &q.progress
	for _, run := range runs {
		q.reopened.AddRun(run)
	}
	p.Finished = p.Finished.Minus(tally)
	if len(runs) > 0 && runs[0].First < p.Cursor.Position {
		p.ReopenedTo = p.Furthest()
		p.Cursor.Place = journal.Place{Position: runs[0].First}
		p.Cursor.Routed = 0
	}
	q.changed = true
}

// AddReopened adds the positions of the reopened records that are still queued to a bitmap.
func (q *Queue) AddReopened(to *positions.Bitmap) {
	q.mu.Lock()
	defer q.mu.Unlock()
	to.AddAll(q.reopened)
}

// Ahead returns a cursor moved to the journal's head if no record between them is routed here. Otherwise it
// returns the cursor as it is. It reads nothing.
func (q *Queue) Ahead(c Cursor) Cursor { return q.routes.Ahead(c, q.dir.Messages.Head()) }

// CatchUp moves the queue's cursor as Ahead does. At the head, it also writes off the records that damage has taken.
func (q *Queue) CatchUp() { q.CatchUpTo(q.dir.Messages.Head()) }

// CatchUpTo is CatchUp as of an earlier head. If the queue has a shared route, any goroutine may call it.
func (q *Queue) CatchUpTo(head journal.Head) {
	q.mu.Lock()
	defer q.mu.Unlock()
	p := &q.progress
	ahead := q.routes.Ahead(p.Cursor, head)
	if q.routes.Shared != "" && ahead.Position < head.Position && q.drained(head) {
		ahead = q.routes.CursorAt(ahead, head)
		q.changed = true // The saved count of records is too low, and could pass for damage.
	}
	if p.ReopenedTo > 0 && ahead != p.Cursor {
		q.moveTo(ahead)
	} else {
		p.Cursor = ahead
		if !q.changed { // The saved cursor has the same records after it, so there is nothing to save.
			q.saved = p.Furthest()
		}
	}

	head = q.dir.Messages.Head()
	if p.Cursor.Position < head.Position {
		return
	}
	// If damage took the journal's end, more is skipped than was routed. The difference then wraps around.
	routed := q.routes.Total(head)
	skipped := q.tallies.skipped
	p.Finished = journal.Tally{Count: routed.Count - skipped.Count, Bytes: routed.Bytes - skipped.Bytes}
	if p.Miscounted && p.Cursor.Position == head.Position {
		p.Cursor = q.routes.CursorAt(p.Cursor, head)
		p.Miscounted = false
		q.changed = true
	}
}

// drained reports whether the queue has no record between its cursor and a head, not even a skipped one. The caller
// holds q.mu.
//
// With two routes, Cursor.Routed cannot show that, because an entry has the running totals of its own routes only.
// So drained compares tallies. If the head is an old one, the tallies prove nothing once a later record has ended.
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

// distrustNotes is for a start that has met damage. It makes the queue read its way to the head.
//
// If damage took a route's last entries, the route's total has gone back. New records could then make up the
// difference, and so pass for records that are finished.
func (q *Queue) distrustNotes() {
	q.mu.Lock()
	p := &q.progress
	p.Cursor.Routed = min(p.Cursor.Routed, q.routes.Total(q.dir.Messages.Head()).Count)
	if q.routes.Shared != "" {
		p.Cursor.Routed = 0 // Either route's total may have gone back.
	}
	q.reopened.RemoveBefore(p.Cursor.Position) // Damage may have taken the note that removed these.
	if p.ReopenedTo == 0 {
		q.reopened.RemoveBefore(envelope.MaxPosition)
	}
	p.Miscounted = true
	q.changed = true
	q.mu.Unlock()
	q.CatchUp()
}
