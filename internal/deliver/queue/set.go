package queue

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// A Router provides the routing table. WithTable calls store with the table, and keeps the table from changing until
// store returns.
type Router interface {
	WithTable(store func(routing.Table) error) error
}

// A Set holds all the queues of one data directory. It also moves parked messages back into their queues.
type Set struct {
	dir     *storage.Dir
	deduper *deduper.Deduper
	router  Router
	events  Events

	mu     sync.Mutex
	queues map[string]*Queue

	requeuing iolock.Mutex // held while parked messages are moved back to the journal
	// unremoved has the parked store's ids of the messages that are already back in the journal, but are not yet
	// removed from that store. The lock in the field requeuing guards it.
	unremoved []uint64
	requeues  atomic.Uint64

	unforgotten []storage.Freed // the freed ranges of the journal, about which Tidy still has to delete notes
}

// NewSet returns the queues of a directory. The caller must then call Open for each queue that has a shared route
// (Routes.Shared), and after that call Recover.
func NewSet(dir *storage.Dir, d *deduper.Deduper, router Router, events Events) *Set {
	return &Set{
		dir:       dir,
		deduper:   d,
		router:    router,
		events:    events,
		queues:    map[string]*Queue{},
		unremoved: loadRequeued(dir.Messages),
	}
}

// Recover corrects the queues' saved state after journal damage. Call it once, before any record is added. The caller
// must then save the queues that have changed.
func (s *Set) Recover() (err error) {
	if s.dir.Messages.RecoveredPastDamage() {
		for name := range s.dir.Messages.Notes(notekey.Cursor) {
			s.Queue(name).distrustNotes()
		}
	}
	// If damage destroyed the journal's end, new records will reuse the positions of the lost records. So forget which
	// records after the journal's end were parked or discarded.
	head := s.dir.Messages.Head().Position
	for _, name := range s.Names() {
		err = errors.Join(err, s.Queue(name).forget(head, envelope.MaxPosition, nil))
	}
	return err
}

// Queue returns the queue with the given name, even if no such destination is configured. If the queue is not open yet,
// Queue opens it without a shared route.
func (s *Set) Queue(name string) *Queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queues[name] == nil {
		s.open(Routes{Own: name})
	}
	return s.queues[name]
}

// Open opens the queue that reads the given routes. It replaces any open queue with the same name.
func (s *Set) Open(routes Routes) *Queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open(routes)
}

// Begin opens a new queue, whose cursor starts at the given end of the journal. The caller must save the queue.
func (s *Set) Begin(routes Routes, head journal.Head) *Queue {
	q := s.Open(routes)
	// A new queue must not count any earlier record of its own route. Take that route's total from the journal's
	// current end, and not from the argument head. The journal may since have deleted the total of an earlier queue
	// with this name. The total cannot have grown, because no record is routed to a queue that is not open.
	own := s.dir.Messages.Head().Totals.Of(routes.Own)
	total := own.Plus(head.Totals.Of(routes.Shared))

	q.mu.Lock()
	defer q.mu.Unlock()
	q.progress = Progress{
		Cursor:   Cursor{Place: journal.Place{Position: head.Position}, Routed: total.Count, Own: own},
		Finished: total.Minus(q.tallies.skipped),
		Attempts: map[uint64]int{},
	}
	q.changed = true
	return q
}

func (s *Set) open(routes Routes) *Queue {
	routes.journal = s.dir.Messages
	routes.delayed = routing.Delayed(routes.Own)
	q := open(&routes, s.dir, s.dir.Receipts.Reporter(routes.Own), s.events)
	s.queues[routes.Own] = q
	return q
}

// Close removes an open queue from the set. It adds changes to notes that delete the queue's saved progress; the caller
// must store notes. The queue's parked messages stay.
func (s *Set) Close(name string, notes journal.Notes) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.queues, name)
	j := s.dir.Messages
	notes[notekey.Cursor+name] = nil
	j.DeleteAll(notes, doneSet(j, name).Prefix)
	j.DeleteAll(notes, ReopenedSet(j, name).Prefix)
}

// Purge deletes the counts, and the positions of parked and discarded records, that the parked store keeps for the
// named queues. The queues must be closed, and must have no parked message.
func (s *Set) Purge(names []string) error {
	log := s.dir.ParkedLog
	notes := journal.Notes{}
	for _, name := range names {
		notes[notekey.Ended+name] = nil
		log.DeleteAll(notes, SkippedSet(log, name).Prefix)
		log.DeleteAll(notes, withdrawnSet(log, name).Prefix)
	}
	return s.dir.Parked.Apply(parked.Change{Notes: notes})
}

// Names returns the sorted names of all the queues that have saved progress, or have ever had a message.
func (s *Set) Names() []string {
	names := s.dir.Parked.Destinations()
	for name := range s.dir.Messages.Head().Totals.All() {
		names = append(names, name)
	}
	for name := range s.dir.Messages.Notes(notekey.Cursor) {
		names = append(names, name)
	}
	for key := range s.dir.ParkedLog.Notes(notekey.Skipped) {
		if name, ok := strings.CutSuffix(key, "/"+totalKey); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return !routing.IsDestination(name) })
}

// Tidy frees the records that have been kept long enough, and deletes the notes about them. It calls forget with each
// freed range, so that the caller can delete its own notes too. One goroutine at a time may call Tidy.
func (s *Set) Tidy(ctx context.Context, forget func(storage.Freed)) error {
	s.unforgotten = append(s.unforgotten, s.dir.Tidy(ctx)...)
	// Finish any interrupted requeue now. If it stayed unfinished, a crash would leave a replayed message among the
	// dead letters.
	if err := s.finishRequeue(); err != nil || len(s.unforgotten) == 0 {
		return err
	}

	// The position of a parked or discarded record is needed for the hash in a mark until the cursor on disk has passed
	// it. So read the saved cursors, sync them, and forget only the positions that they have passed.
	cursors := map[*Queue]uint64{}
	for _, name := range s.Names() {
		q := s.Queue(name)
		cursors[q] = q.savedCursor()
	}
	if err := s.dir.Messages.Sync(); err != nil {
		return err
	}
	for len(s.unforgotten) > 0 {
		f := s.unforgotten[0]
		forget(f)
		err := s.deduper.Forget(f.From, f.To, f.Kept)
		for q, cursor := range cursors {
			end := min(f.To, max(cursor, s.dir.Messages.First()))
			err = errors.Join(err, q.forget(f.From, end, f.Kept))
		}
		if err != nil {
			return err
		}
		s.unforgotten = s.unforgotten[1:]
	}
	return s.forgetMoves()
}
