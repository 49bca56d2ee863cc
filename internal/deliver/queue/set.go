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

// A Router keeps the routing table from changing while records are stored under it.
type Router interface {
	WithTable(store func(routing.Table) error) error
}

// A Set is the queues of one data directory. It moves parked messages back into them.
type Set struct {
	dir     *storage.Dir
	deduper *deduper.Deduper
	router  Router
	events  Events

	mu     sync.Mutex
	queues map[string]*Queue

	requeuing iolock.Mutex // held during a requeue
	unremoved []uint64     // under requeuing: the refs of requeued messages that the parked store still has
	requeues  atomic.Uint64

	unforgotten []storage.Freed // the freed ranges whose notes Tidy has yet to delete
}

// NewSet returns the queues of a directory. Open those that read more than their own route, and then call Recover.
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

// Recover corrects the queues' notes after damage. Call it once, before any record is added. The caller then saves
// the queues that have changed.
func (s *Set) Recover() (err error) {
	if s.dir.Messages.RecoveredPastDamage() {
		for name := range s.dir.Messages.Notes(notekey.Cursor) {
			s.Queue(name).distrustNotes()
		}
	}
	// If damage took the journal's end, new records will have the positions that old ones had.
	head := s.dir.Messages.Head().Position
	for _, name := range s.Names() {
		err = errors.Join(err, s.Queue(name).forget(head, envelope.MaxPosition, nil))
	}
	return err
}

// Queue returns the queue of a name, whether or not it is configured. If that is not open, Queue opens it on its
// own route alone.
func (s *Set) Queue(name string) *Queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queues[name] == nil {
		s.open(Routes{Own: name})
	}
	return s.queues[name]
}

// Open opens a queue on some routes, in place of any open queue of its name.
func (s *Set) Open(routes Routes) *Queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open(routes)
}

// Begin is Open for a new queue, whose cursor starts at a head. The caller saves it.
func (s *Set) Begin(routes Routes, head journal.Head) *Queue {
	q := s.Open(routes)
	// Nothing is routed to a queue that is not open, but the journal may have forgotten its old total since.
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

// Close forgets an open queue, and puts in notes the deletion of its progress. Its parked messages stay.
func (s *Set) Close(name string, notes journal.Notes) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.queues, name)
	j := s.dir.Messages
	notes[notekey.Cursor+name] = nil
	j.DeleteAll(notes, doneSet(j, name).Prefix)
	j.DeleteAll(notes, ReopenedSet(j, name).Prefix)
}

// Purge deletes what the parked store's notes say of some closed queues, which have no parked message.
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

// Names returns, in order, every queue that has progress, or has ever had a message.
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

// Tidy frees the records that have been kept long enough, and deletes the notes about them. It shows each freed
// range to forget, for the caller's own notes. One goroutine at a time may call it.
func (s *Set) Tidy(ctx context.Context, forget func(storage.Freed)) error {
	s.unforgotten = append(s.unforgotten, s.dir.Tidy(ctx)...)
	// An unfinished requeue must not wait, or a crash would leave a replayed message among the dead letters.
	if err := s.finishRequeue(); err != nil || len(s.unforgotten) == 0 {
		return err
	}

	// A skipped position is part of the skip hash until a synced cursor has passed it.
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
