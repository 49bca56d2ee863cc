// Package queue is the durable backlog of each destination: its records in the journal, and its parked messages.
//
// A [Queue] has a cursor in the journal, the sets of positions that it has finished or skipped, and the counts of both.
// Its [Routes] say which records it reads, and it tells an [Observer] what happens to them. A record is queued until it
// is finished (taken by its receiver, or left out as a duplicate) or skipped (parked, or discarded).
//
// Invariants:
//   - No record before the cursor is queued. A webhook may have finished some records after the cursor.
//   - The commit that parks a record also marks it as skipped. So a crash cannot leave the record both queued and
//     parked, or lose it between the two.
//   - A parked message returns to the queue (is requeued) as a new record, exactly once. It keeps its routing.Lineage.
//   - The count of queued records is the count of routed records, minus the finished and the skipped records. So
//     counting reads no record, and freeing records changes no count.
//   - The observer is told a record's final state before that state is saved in the cursor or in the parked store.
//   - A destination is given a record at most once, even if the destination's topics change.
//
// Everything is safe for concurrent use, but only one goroutine at a time may move a queue's cursor.
package queue

import (
	"maps"
	"sync"

	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// A Queue is the backlog of one destination or site. Its methods never block, unless they take a context.
type Queue struct {
	name     string
	routes   *Routes
	dir      *storage.Dir
	observer Observer
	events   Events

	// committing is locked while a commit reads, changes and stores the positions of the parked and discarded records.
	committing iolock.Mutex

	mu       sync.Mutex
	progress Progress
	done     *positions.Bitmap // the records after the cursor that are already sent, or are duplicates
	// reopened has the records that were sent, and are now queued again for a resend. They all lie before the furthest
	// position that the cursor has reached.
	reopened   *positions.Bitmap
	changed    bool    // set if Save has something to write
	saved      uint64  // the position before which no record is needed, as of the last save
	tallies    tallies // the counts as of the last commit to the parked store
	requeuedTo uint64  // no requeued record lies at or after this position

	// counted caches how many records after the cursor are parked or discarded. It is valid while the cursor and the
	// total of such records stay the same.
	counted struct{ cursor, skipped, ahead uint64 }
}

// An Observer is told what happens to a queue's messages, so that it can send receipts.
type Observer interface {
	Delivered(routing.Sources)
	DeliveredOne(routing.Source)
	Flush()
	Commit(report *receipts.Report, prepare func(), commit func() error) error
}

// Events is told of each new dead letter, so that the metrics can count it.
type Events interface {
	DeadLetter(destination, reason string, n int)
}

func open(routes *Routes, dir *storage.Dir, observer Observer, events Events) *Queue {
	name := routes.Own
	q := &Queue{
		name:       name,
		routes:     routes,
		dir:        dir,
		observer:   observer,
		events:     events,
		progress:   decodeProgress(dir.Messages.Note(notekey.Cursor + name)),
		done:       doneSet(dir.Messages, name).Load(),
		reopened:   ReopenedSet(dir.Messages, name).Load(),
		tallies:    loadTallies(dir.ParkedLog, name),
		requeuedTo: dir.Messages.Head().Position,
	}
	q.saved = q.progress.Furthest()
	return q
}

// Name returns the queue's name. The route of the records that are for this queue alone has the same name.
func (q *Queue) Name() string { return q.name }

// Routes returns the queue's routes, which say which of the journal's records belong to the queue.
func (q *Queue) Routes() *Routes { return q.routes }

// Changed reports whether Save has anything to write.
func (q *Queue) Changed() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.changed
}

// Save stores the queue's progress, and the caller's notes, in the journal's notes (a small key-value map). Both reach
// the disk together, with the journal's next commit. Save does not sync, because an old cursor after a crash only
// causes some messages to be sent again.
func (q *Queue) Save(notes journal.Notes) { q.SaveWith(notes, func() {}) }

// SaveWith is like Save, but calls complete after it has added the queue's changes to notes, and before it stores
// notes. complete may add more notes, and must not call the queue's methods.
func (q *Queue) SaveWith(notes journal.Notes, complete func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	p := &q.progress
	if q.changed {
		q.observer.Flush()
		maps.DeleteFunc(p.Attempts, func(position uint64, _ int) bool { return position < p.Cursor.Position })
		q.done.RemoveBefore(p.Cursor.Position)
		q.done.Flush(notes, doneSet(q.dir.Messages, q.name))
		q.reopened.Flush(notes, ReopenedSet(q.dir.Messages, q.name))
		notes[notekey.Cursor+q.name] = p.encode()
	}
	complete()
	q.dir.Messages.SetNotes(notes)
	q.changed = false
	q.saved = p.Furthest()
}

// SavedPosition returns a position before which the queue needs no record, except the records that are queued a second
// time for a resend. Once the journal's notes are synced, this holds even after a crash.
func (q *Queue) SavedPosition() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.saved
}

// savedCursor returns a position before which the queue will never read again, even after a crash. While records are
// queued a second time for a resend, this position lies before the furthest one that was saved.
func (q *Queue) savedCursor() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	noted := decodeProgress(q.dir.Messages.Note(notekey.Cursor + q.name))
	if noted.ReopenedTo > 0 || q.progress.ReopenedTo > 0 {
		return min(noted.Cursor.Position, q.progress.Cursor.Position)
	}
	return q.saved
}
