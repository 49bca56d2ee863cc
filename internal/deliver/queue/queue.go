// Package queue is the durable backlog of each destination: its records in the journal, and its parked messages.
//
// A [Queue] is a cursor in the journal, the sets of positions that it has finished or skipped, and tallies of both.
// It is given the [Routes] to read, and an [Observer] to report to. A record is queued until it is finished (taken
// by its receiver, or passed as a duplicate) or skipped (parked, or discarded).
//
// Invariants:
//   - No record before the cursor is queued. A webhook may have finished some records after the cursor.
//   - A record is skipped in the commit that parks it. So it is never both queued and parked, and never neither.
//   - A parked message is requeued as a new record, exactly once, and keeps its lineage.
//   - What is queued is what was routed, less what is finished and what is skipped. So counting reads no record,
//     and freeing records changes no count.
//   - The observer hears of a record's end before the cursor or the parked store does.
//   - A destination is given a record at most once, whatever becomes of its topics.
//
// Everything is safe for concurrent use, but one goroutine at a time moves a queue's cursor.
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

// A Queue is one backlog. Its methods never block, unless they take a context.
type Queue struct {
	name     string
	routes   *Routes
	dir      *storage.Dir
	observer Observer
	events   Events

	committing iolock.Mutex // held from reading the skipped positions until their change is committed

	mu         sync.Mutex
	progress   Progress
	done       *positions.Bitmap // the finished records after the cursor
	reopened   *positions.Bitmap // the records before progress.ReopenedTo that are queued again
	changed    bool              // Save has something to write
	saved      uint64            // see SavedPosition
	tallies    tallies           // as of the last commit to the parked store
	requeuedTo uint64            // no requeued record lies at or after this position

	counted struct{ cursor, skipped, ahead uint64 } // the last answer of skippedAhead, and its inputs
}

// An Observer hears what becomes of a queue's messages. See receipts.Reporter for its methods.
type Observer interface {
	Delivered(routing.Sources)
	DeliveredOne(routing.Source)
	Flush()
	Commit(report *receipts.Report, prepare func(), commit func() error) error
}

// Events receives what metrics count.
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

// Name returns the queue's name, which is also the name of its own route.
func (q *Queue) Name() string { return q.name }

// Routes returns the routes that the queue reads.
func (q *Queue) Routes() *Routes { return q.routes }

// Changed reports whether Save has anything to write.
func (q *Queue) Changed() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.changed
}

// Save notes the queue's progress and the caller's notes. They reach the disk together, with the journal's next
// commit. They need no sync of their own, since an old cursor only causes a repeat.
func (q *Queue) Save(notes journal.Notes) { q.SaveWith(notes, func() {}) }

// SaveWith is Save, but calls complete once the queue's own changes are in notes. complete may add more notes,
// and must not call the queue.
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

// SavedPosition returns a position before which the queue needs no record but the reopened ones, even after a crash.
// That is true once the journal's notes are synced.
func (q *Queue) SavedPosition() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.saved
}

// savedCursor returns a position before which the queue will never read again, even after a crash. While records
// are reopened, that lies before SavedPosition.
func (q *Queue) savedCursor() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	noted := decodeProgress(q.dir.Messages.Note(notekey.Cursor + q.name))
	if noted.ReopenedTo > 0 || q.progress.ReopenedTo > 0 {
		return min(noted.Cursor.Position, q.progress.Cursor.Position)
	}
	return q.saved
}
