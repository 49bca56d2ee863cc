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

// A Set is the ledgers of one data directory.
//
// Any queue can be viewed through a ledger. A sink's ledger is empty, unless the sink was a link once and some
// records of that time are still retained.
type Set struct {
	dir    *storage.Dir
	queues *queue.Set

	mu      sync.Mutex
	ledgers map[string]*Ledger
}

// NewSet returns the ledgers of some queues. Open those of sites, and then call Recover.
func NewSet(dir *storage.Dir, queues *queue.Set) *Set {
	return &Set{dir: dir, queues: queues, ledgers: map[string]*Ledger{}}
}

// Ledger returns the ledger of a queue's name.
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

// Close forgets a ledger and its queue. It puts the deletion of their notes in notes.
func (s *Set) Close(name string, notes journal.Notes) {
	s.Ledger(name).close(notes)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.ledgers, name)
	s.queues.Close(name, notes)
}

// Recover corrects the notes of every queue and ledger after damage. Call it once, before any record is added. It
// returns how many forwarded records are in doubt, and will be sent again.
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

// IsSink reports whether a destination was a sink when it was last configured.
func (s *Set) IsSink(name string) bool {
	return string(s.dir.Messages.Note(notekey.Kind+name)) == sinkKind
}

// IsLink reports whether a destination sent to other relays when it was last configured.
func (s *Set) IsLink(name string) bool {
	return string(s.dir.Messages.Note(notekey.Kind+name)) == linkKind
}

// The values of the note under notekey.Kind.
const (
	linkKind = "link"
	sinkKind = "sink"
)

// SetLink notes that a destination sends to other relays.
func (s *Set) SetLink(name string) {
	if !s.IsLink(name) {
		s.dir.Messages.SetNote(notekey.Kind+name, []byte(linkKind))
	}
}

// SetSink notes that a destination is a sink. If it was a link, that link must be halted, and have no pending or
// forwarded message.
func (s *Set) SetSink(ctx context.Context, name string) error {
	if s.IsSink(name) {
		return nil
	}
	if l := s.Ledger(name); s.IsLink(name) && l.Counts().Queued.Count == 0 {
		// The cursor passes the records that the link has discarded. Dedupe would otherwise claim them for
		// the sink, and take a later copy of such a message for a duplicate.
		b, err := l.queue.Measure(ctx, l.queue.Cursor(), s.dir.Messages.Head().Position, nil)
		if err != nil {
			return err
		}
		if b.Count == 0 {
			l.Acknowledge(b, "")
		}
		l.Save(journal.Notes{})

		l.mu.Lock()
		l.lane = nil // From now on the sink's driver owns the lane.
		l.mu.Unlock()
	}
	s.dir.Messages.SetNote(notekey.Kind+name, []byte(sinkKind))
	return nil
}

// Tidy frees the records that have been kept long enough, and deletes the notes about them. One goroutine at a time
// may call it.
func (s *Set) Tidy(ctx context.Context) error {
	return s.queues.Tidy(ctx, func(f storage.Freed) {
		s.mu.Lock()
		ledgers := slices.Collect(maps.Values(s.ledgers))
		s.mu.Unlock()
		for _, l := range ledgers {
			l.forget(f)
			if s.IsSink(l.queue.Name()) && l.hasOwnChanges() { // A sink's driver saves only its queue.
				l.Save(journal.Notes{})
			}
		}
	})
}
