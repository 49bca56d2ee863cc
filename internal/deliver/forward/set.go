package forward

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/storage"
)

// A Set holds all the ledgers of one data directory.
//
// Every queue has a ledger, even a sink's queue. A sink's ledger is empty, unless the destination used to be a link,
// and some records from that time are still kept.
type Set struct {
	dir    *storage.Dir
	queues *queue.Set

	mu      sync.Mutex
	ledgers map[string]*Ledger
}

// NewSet returns the ledgers for a set of queues. The caller must then call Open for each site's queue, and after that
// call Recover.
func NewSet(dir *storage.Dir, queues *queue.Set) *Set {
	return &Set{dir: dir, queues: queues, ledgers: map[string]*Ledger{}}
}

// Ledger returns the ledger of the named queue, and opens the ledger if needed.
func (s *Set) Ledger(name string) *Ledger {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ledgers[name] == nil {
		s.ledgers[name] = open(s.queues.Queue(name), s.dir)
	}
	return s.ledgers[name]
}

// Open opens the ledger of a queue that has just been opened.
func (s *Set) Open(q *queue.Queue) *Ledger {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ledgers[q.Name()] = open(q, s.dir)
	return s.ledgers[q.Name()]
}

// Close removes a ledger and its queue from their sets. It adds changes to notes that delete the saved state of both;
// the caller must store notes.
func (s *Set) Close(name string, notes journal.Notes) {
	s.Ledger(name).close(notes)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.ledgers, name)
	s.queues.Close(name, notes)
}

// Recover corrects the saved state of every queue and ledger after journal damage. Call it once, before any record is
// added. It returns how many forwarded records will be sent again, because it is no longer known whether they were
// delivered.
func (s *Set) Recover(ctx context.Context) (doubted uint64, err error) {
	if err := s.queues.Recover(); err != nil {
		return 0, err
	}
	for name := range s.dir.Messages.Notes(notekey.Cursor) {
		l := s.Ledger(name)
		if !s.IsSink(name) {
			n, err := l.recover(ctx)
			if err != nil {
				return 0, err
			}
			doubted += n
		}
		l.Save(journal.Notes{})
	}
	return doubted, nil
}

// Tidy frees the records that have been kept long enough, and deletes the notes about them. One goroutine at a time
// may call it. It calls forget with each freed range, so that the caller can delete its own notes too.
func (s *Set) Tidy(ctx context.Context, forget func(storage.Freed)) error {
	return s.queues.Tidy(ctx, func(f storage.Freed) {
		forget(f)
		s.mu.Lock()
		ledgers := slices.Collect(maps.Values(s.ledgers))
		s.mu.Unlock()
		for _, l := range ledgers {
			l.forget(f)
			// Save a sink's ledger here, because the code that delivers to a sink saves only the queue.
			if s.IsSink(l.queue.Name()) && l.hasOwnChanges() {
				l.Save(journal.Notes{})
			}
		}
	})
}
