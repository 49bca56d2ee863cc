package queue

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/relay/relay/internal/deliver/deduper"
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

	damagedAt uint64 // the journal's head at the start, if damage may have taken notes; or else endless

	mu     sync.Mutex
	queues map[string]*Queue
	fleets map[string]*Fleet

	requeuer
}

// Open returns the queues of a directory.
func Open(dir *storage.Dir, d *deduper.Deduper, router Router, events Events) (*Set, error) {
	s := &Set{
		dir:     dir,
		deduper: d,
		router:  router,
		events:  events,
		queues:  map[string]*Queue{},
		fleets:  map[string]*Fleet{},
	}
	s.loadFleets()
	s.damagedAt = endless
	if dir.Messages.RecoveredPastDamage() {
		s.damagedAt = dir.Messages.Head().Position
		for name := range dir.Messages.Notes(progressPrefix) {
			s.Queue(name).distrustNotes()
		}
	}
	s.unremoved = loadRequeued(dir.Messages)
	d.OnDuplicates = func(sink string, duplicates []routing.Source, claims []uint64) { s.Queue(sink).tie(duplicates, claims) }
	var err error
	for _, name := range s.Names() { // if damage took the journal's end, new records will have positions that old ones had
		err = errors.Join(err, s.Queue(name).forget(dir.Messages.Head().Position, endless, nil))
	}
	return s, err
}

// Queue returns a destination's queue, or a site's, whether or not it is configured.
func (s *Set) Queue(destination string) *Queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queue(destination)
}

func (s *Set) queue(name string) *Queue {
	if s.queues[name] == nil {
		var fleet *Fleet
		if destination, site := routing.SplitRoute(name); site != "" {
			fleet = s.fleet(destination)
		}
		s.queues[name] = open(name, fleet, s.dir, s.events)
	}
	return s.queues[name]
}

// Names returns, in order, every destination that has ever had a message, and every site.
func (s *Set) Names() []string {
	names := s.dir.Parked.Destinations()
	for name := range s.dir.Messages.Head().Totals.All() {
		names = append(names, name)
	}
	for name := range s.dir.Messages.Notes(sitePrefix) {
		names = append(names, name)
	}
	for key := range s.dir.ParkedLog.Notes(skippedPrefix) {
		if name, ok := strings.CutSuffix(key, "/"+totalKey); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return !routing.IsDestination(name) })
}

// Tidy frees what has been kept long enough, and forgets what was noted about those records.
func (s *Set) Tidy(ctx context.Context) error {
	s.unforgotten = append(s.unforgotten, s.dir.Tidy(ctx)...)
	err := s.finishRequeue() // or a crash leaves a replayed message among the dead letters
	if err != nil || len(s.unforgotten) == 0 {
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
	for ; len(s.unforgotten) > 0; s.unforgotten = s.unforgotten[1:] {
		f := s.unforgotten[0]
		err := s.deduper.Forget(f.From, f.To, f.Kept)
		for q, cursor := range cursors {
			q.forgetFarEnds(f.From, f.To, f.Kept)
			err = errors.Join(err, q.forget(f.From, min(f.To, max(cursor, s.dir.Messages.First())), f.Kept))
		}
		if err != nil {
			return err
		}
	}
	return s.forgetMoves()
}
