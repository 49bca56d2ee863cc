// Package queue is each destination's durable backlog: its records in the journal, and its parked
// messages.
//
// A record that is routed to a destination has one [State] there. It is queued until it is finished
// (delivered, forwarded to another relay, or passed as a duplicate) or skipped (parked, or discarded).
//
// Invariants:
//   - No record before the cursor is queued. After it, a webhook may have finished some.
//   - A record is skipped in the commit that parks it, so it is never both queued and parked, nor neither.
//   - A parked message is requeued as a new record, exactly once, and keeps its lineage.
//   - What is queued is what was routed, less what is finished and what is skipped. So counts need
//     no record to be read, and freeing records changes none.
//   - A forwarded record is kept until the receiver that took it says that it is settled, unless it
//     is dropped for room. If that receiver no longer has it, it is queued again where it lies.
//   - The tracker hears of a record's end before the cursor or the parked store does.
//   - A destination is given a record at most once, whatever becomes of its topics.
//
// Everything is safe for concurrent use, but one goroutine at a time moves a queue's cursor.
package queue

import (
	"maps"
	"sync"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// A Queue is one destination's backlog. Its methods never block, unless they take a context.
type Queue struct {
	name    string
	delayed string // the name of the route that counts its delayed messages
	site    *site  // nil unless it is a site's queue
	dir     *storage.Dir
	events  Events
	tracker *receipts.Tracker

	settling   iolock.Mutex // from reading forwarded records' states until they are changed
	committing iolock.Mutex // from reading the skipped positions until their change is committed

	mu         sync.Mutex
	progress   Progress
	done       *positions.Bitmap // finished records after the cursor
	changed    bool              // since the last Save
	saved      uint64            // the reach of the cursor then
	tallies    tallies           // as of the last commit to the parked store
	requeuedTo uint64            // no requeued record lies at or after it
	forwarded

	counted struct{ cursor, skipped, ahead uint64 } // skippedAhead's last answer, and what it rested on
}

// Events receives what metrics count.
type Events interface {
	DeadLetter(destination, reason string, n int)
}

// open returns a queue, given its fleet if it is a site's.
func open(name string, fleet *Fleet, dir *storage.Dir, events Events) *Queue {
	q := &Queue{
		name:       name,
		delayed:    routing.Delayed(name),
		dir:        dir,
		events:     events,
		tracker:    dir.Receipts,
		requeuedTo: dir.Messages.Head().Position,
	}
	q.progress = decodeProgress(dir.Messages.Note(progressPrefix + name))
	q.done = doneSet(dir.Messages, name).Load()
	q.saved = q.progress.reach()
	q.tallies = q.loadTallies()
	q.loadForwarded()
	if fleet != nil {
		q.site = &site{fleet: fleet, passed: q.noted(passedPrefix).Load()}
		q.site.load(dir.Messages.Note(sitePrefix + name))
	}
	return q
}

// Name returns the destination's name.
func (q *Queue) Name() string { return q.name }

// Position returns where the next read begins.
func (q *Queue) Position() Cursor {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.progress.Cursor
}

// Cursor implements storage.Holder. It returns how far the cursor had ever come at the last Save, or a
// position that comes to the same.
func (q *Queue) Cursor() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.saved
}

// savedCursor returns the position of the cursor in the last Save, or one that comes to the same.
func (q *Queue) savedCursor() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	if noted := decodeProgress(
		q.dir.Messages.Note(progressPrefix + q.name),
	); noted.SentTo > 0 ||
		q.progress.SentTo > 0 {
		return min(noted.Cursor.Position, q.progress.Cursor.Position)
	}
	return q.saved
}

// Queued implements storage.Holder.
func (q *Queue) Queued() (all, delayed journal.Tally) {
	q.mu.Lock()
	defer q.mu.Unlock()
	p := &q.progress
	head := q.dir.Messages.Head()
	if p.Cursor.Position >= head.Position || q.retired() {
		return all, delayed
	}
	delayed = head.Totals.Of(q.delayed).Minus(p.Cursor.Delayed)
	if delayed.Count > 0 {
		delayed.Count -= min(delayed.Count, q.skippedAhead(head)) // a webhook parks them ahead of its cursor
	}
	return q.total(head).Minus(p.Finished.Plus(q.tallies.skipped)), delayed
}

// skippedAhead returns how many records after the cursor are skipped. The caller holds q.mu.
func (q *Queue) skippedAhead(head journal.Head) uint64 {
	cursor := q.progress.Cursor.Position
	c := &q.counted
	if c.cursor != cursor || c.skipped != q.tallies.skipped.Count {
		c.cursor = cursor
		c.skipped = q.tallies.skipped.Count
		c.ahead = uint64(q.Skipped().Reader().Count(cursor, head.Position))
	}
	return q.counted.ahead
}

// Counts are what has become of a destination's messages.
type Counts struct {
	Queued        journal.Tally
	Parked        parked.Summary
	Delivered     uint64
	Duplicates    uint64 // found to be so after they had waited on a claim; the deduper counts the others
	Forwarded     uint64
	RemoteDead    uint64 // those of them that are dead letters at the far end
	RemoteDelayed uint64 // and those that wait there for their delay
	Superseded    uint64
}

// Add adds another queue's counts.
func (c *Counts) Add(other *Counts) {
	c.Queued = c.Queued.Plus(other.Queued)
	c.Delivered += other.Delivered
	c.Duplicates += other.Duplicates
	c.Forwarded += other.Forwarded
	c.RemoteDead += other.RemoteDead
	c.Superseded += other.Superseded
	c.RemoteDelayed += other.RemoteDelayed
	c.Parked.Bytes += other.Parked.Bytes
	c.Parked.DeadBytes += other.Parked.DeadBytes
	for state, n := range other.Parked.Count {
		c.Parked.Count[state] += n
	}
}

// Pending returns all that is neither delivered nor dead.
func (c *Counts) Pending() journal.Tally {
	return c.Queued.Plus(journal.Tally{Count: c.Parked.Pending(), Bytes: c.Parked.Bytes})
}

// Counts returns the queue's counts. A message that is being parked may count twice, and never not at all.
func (q *Queue) Counts() (c Counts) {
	c.Queued, _ = q.Queued()
	c.Parked = q.Parked()
	q.mu.Lock()
	defer q.mu.Unlock()
	c.Delivered = q.progress.Delivered + q.tallies.delivered
	c.Duplicates = q.progress.Duplicates + q.tallies.duplicates
	c.Forwarded = q.count(nil)
	c.RemoteDead = q.count(isDead)
	c.Superseded = q.progress.Superseded + q.tallies.superseded
	c.RemoteDelayed = q.count(isDelayed)
	return c
}

// Parked describes the parked messages.
func (q *Queue) Parked() parked.Summary { return q.dir.Parked.Summary(q.name) }

// RequeuedAhead reports whether a requeued record may still be queued.
func (q *Queue) RequeuedAhead() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.progress.Cursor.Position < q.requeuedTo
}

func (q *Queue) lastRequeue() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.requeuedTo
}

// Acknowledge moves the cursor past a batch, whose messages are delivered and whose others are parked.
func (q *Queue) Acknowledge(b *Batch) {
	q.tracker.Update(q.name, b.sources, envelope.Delivered)
	q.mu.Lock()
	defer q.mu.Unlock()
	p := &q.progress
	p.Finished = p.Finished.Plus(b.finished)
	p.Delivered += uint64(b.Count)
	q.moveTo(b.End)
}

// Rewind moves the cursor back to the start of a batch that ends at it, and undoes its Acknowledge.
func (q *Queue) Rewind(b *Batch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	p := &q.progress
	p.Finished = p.Finished.Minus(b.finished)
	p.Delivered -= min(p.Delivered, uint64(b.Count))
	c := &p.Cursor
	c.Place = b.From.Place
	c.Routed = 0
	c.SkipHash -= (b.End.SkipHash - b.From.SkipHash)
	q.changed = true
	q.saved = min(q.saved, c.Position)
}

// Finish notes that one record, which may lie past others that are queued, is delivered or else a duplicate.
func (q *Queue) Finish(r Passed, delivered bool) {
	q.tracker.Finish(q.name, r.Source)
	q.mu.Lock()
	defer q.mu.Unlock()
	p := &q.progress
	position := r.Position
	tally := r.Tally
	if q.finished(position) {
		return
	}
	q.done.Add(position)
	p.Finished = p.Finished.Plus(tally)
	q.changed = true
	if delivered {
		p.Delivered++
	}
	delete(p.Attempts, position)
}

// Finished reports whether a record is finished, or lies before the cursor.
func (q *Queue) Finished(position uint64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.finished(position)
}

func (q *Queue) finished(position uint64) bool {
	return position < q.progress.Cursor.Position || q.done.Has(position) ||
		(position < q.progress.SentTo && !q.again.Has(position))
}

// MoveTo moves the cursor on, past records that are all finished or skipped.
func (q *Queue) MoveTo(c Cursor) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if c.Position > q.progress.Cursor.Position {
		q.moveTo(c)
	}
}

func (q *Queue) moveTo(c Cursor) {
	p := &q.progress
	if q.site != nil && c.Position < p.Cursor.Position { // it has caught up meanwhile
		return
	}
	q.again.RemoveRun(envelope.Run{First: p.Cursor.Position, End: c.Position})
	if c.Position >= p.SentTo {
		p.SentTo = 0
	}
	p.Cursor = c
	q.changed = true
}

// Failed notes how many calls have failed for a record that stays queued.
func (q *Queue) Failed(position uint64, attempts int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.progress.Attempts[position] = attempts
	q.changed = true
}

// Ahead returns a cursor moved to the journal's head if nothing between them is routed here, and
// else as it is. It reads nothing.
func (q *Queue) Ahead(c Cursor) Cursor { return q.ahead(c, q.dir.Messages.Head()) }

func (q *Queue) ahead(c Cursor, head journal.Head) Cursor {
	if c.Routed == q.total(head).Count && c.Position < head.Position {
		return q.cursorAt(c, head)
	}
	return c
}

// CatchUp moves the cursor as Ahead does. At the head, it also writes off what damage has taken.
func (q *Queue) CatchUp() { q.CatchUpTo(q.dir.Messages.Head()) }

// CatchUpTo is CatchUp as of a head. Any goroutine may call it for a site.
func (q *Queue) CatchUpTo(head journal.Head) {
	q.mu.Lock()
	defer q.mu.Unlock()
	p := &q.progress
	ahead := q.ahead(p.Cursor, head)
	if q.site != nil {
		q.site.sifted = q.ahead(q.site.sifted, head)
		if ahead.Position < head.Position && q.drained(head) {
			ahead = q.cursorAt(ahead, head)
			q.changed = true // or the saved count of records could pass for damage
		}
	}
	if p.SentTo > 0 && ahead != p.Cursor {
		q.moveTo(ahead)
	} else {
		p.Cursor = ahead
		if !q.changed { // the saved cursor has the same records after it
			q.saved = p.reach()
		}
	}
	if head := q.dir.Messages.Head(); p.Cursor.Position >= head.Position {
		// If damage took the journal's end, more is skipped than was routed. The sum wraps around.
		routed := q.total(head)
		skipped := q.tallies.skipped
		p.Finished = journal.Tally{Count: routed.Count - skipped.Count, Bytes: routed.Bytes - skipped.Bytes}
		if p.Miscounted && p.Cursor.Position == head.Position {
			p.Cursor = q.cursorAt(p.Cursor, head)
			p.Miscounted = false
			q.changed = true
		}
	}
}

// Changed reports whether Save has anything to do.
func (q *Queue) Changed() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.changed
}

// Save notes the queue's progress and the caller's notes, which reach the disk together with the
// journal's next commit. They need no fsync of their own: an old cursor only sends something again.
func (q *Queue) Save(notes journal.Notes) {
	q.mu.Lock()
	defer q.mu.Unlock()
	p := &q.progress
	if q.changed {
		q.tracker.Note()
		maps.DeleteFunc(p.Attempts, func(position uint64, _ int) bool { return position < p.Cursor.Position })
		q.done.RemoveBefore(p.Cursor.Position)
		q.done.Flush(notes, doneSet(q.dir.Messages, q.name))
		q.flushForwarded(notes)
		if q.site != nil {
			p.Unsettled = q.digest()
			q.site.passed.Flush(notes, q.noted(passedPrefix))
		}
		notes[progressPrefix+q.name] = p.encode()
		if q.retired() {
			notes[progressPrefix+q.name] = nil
		}
	}
	q.dir.Messages.SetNotes(notes)
	q.changed = false
	q.saved = q.progress.reach()
}

// RecheckEvery is how often a copy that waits on another node's claim gets a new verdict.
const RecheckEvery = 2 * time.Second
