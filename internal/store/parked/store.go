// Package parked keeps the messages that have left the queue: delayed, contested, retrying alone,
// behind their key, or dead.
//
// Invariants:
//   - The journal is the only truth. The index is a cache of it: trusted after a clean Close with
//     the same journal, checked page by page, and otherwise made again.
//   - Each change is one synced commit, which carries the counts too, so Open reads only a note.
//   - Memory does not follow the number of messages: the index is on disk, behind a fixed cache.
//   - Damage to the journal costs the block that it hit: its messages are lost, or its updates or
//     removals undone. Counts and queues follow once it is found.
//   - Waits run on a clock that never goes backward.
//
// A Store is safe for concurrent use. Its methods may block unless they say otherwise.
package parked

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/store/journal"
)

// ErrClosed is the error of a store that is closed.
var ErrClosed = errors.New("the store of parked messages is closed")

// Options configure a store.
type Options struct {
	// Journal takes no entries but the store's, and must stay open until Close returns.
	Journal *journal.Journal
	// IndexDir is on the real filesystem, and is made when it is first needed.
	IndexDir string
	Logger   *slog.Logger // nil: none

	cacheBytes int // of the index; zero: 8 MiB
}

// A Store holds parked messages.
type Store struct {
	opts       Options
	journal    *journal.Journal
	clock      clock
	counters   atomic.Pointer[counters] // as of the last commit; read-only
	shown      atomic.Pointer[counters] // for Summary in their place, until the next commit; may be nil
	resets     atomic.Uint64            // how often the index has been thrown away
	indexBytes atomic.Int64             // as of the last turn
	closed     chan struct{}
	close      func() error
	background sync.WaitGroup

	compacting iolock.Mutex
	residue    int64 // under compacting: the waste that the last urgent pass could not free

	// turn is a lock whose waiters can give up. It guards what follows, and appending entries.
	turn     chan struct{}
	index    *index
	replayed *journal.Place // how far a rebuild has come; nil: the index is whole
	peak     uint64         // the most messages since the index was made
	noted    tick           // when the counters were last written
}

// Open returns a store at once. If the index has to be made again, that happens in the background
// and the methods that need it wait.
func Open(opts Options) (*Store, error) {
	if opts.Journal == nil || opts.IndexDir == "" {
		return nil, errors.New("parked messages need a journal and a directory for their index")
	}
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	opts.cacheBytes = cmp.Or(opts.cacheBytes, 8<<20)
	s := &Store{opts: opts, journal: opts.Journal, closed: make(chan struct{}), turn: make(chan struct{}, 1)}
	s.close = sync.OnceValue(s.shutDown)

	l, last := loadCounters(s.journal)
	s.counters.Store(&l)
	s.clock.resume(last)
	s.noted = s.clock.read().tick
	if s.loadIndex() {
		s.indexBytes.Store(s.index.file.Size())
		s.peak = uint64(s.index.file.Size() / IndexBytes)
		s.background.Go(s.audit)
	} else {
		s.resetIndex()
		if s.replayed != nil {
			s.background.Go(func() { s.warn(s.withIndex(context.Background(), func(*index) error { return nil })) })
		}
	}
	return s, nil
}

// Close interrupts a rebuild, and otherwise saves the index for the next Open. Every change is in
// the journal already, so an error means only that the clock could not be noted.
func (s *Store) Close() error { return s.close() }

func (s *Store) shutDown() (err error) {
	close(s.closed)
	s.background.Wait()
	s.turn <- struct{}{}
	if s.replayed != nil || len(s.accounts()) == 0 {
		s.index.file.Remove()
		return nil
	}
	defer s.index.file.Close()
	if s.waiting() {
		err = s.commit(nil, nil)
	}
	if s.index.file.Err() != nil {
		s.index.file.Remove()
		return nil
	}
	s.warn(s.index.file.Save(s.stamp()))
	return err
}

func (s *Store) warn(err error) {
	if err != nil && !errors.Is(err, ErrClosed) {
		s.opts.Logger.Warn("the index of parked messages will be rebuilt when it is next needed", "error", err)
	}
}

func (s *Store) accounts() counters { return *s.counters.Load() }

// waiting reports whether the clock matters to any message.
func (s *Store) waiting() bool {
	messages, dead, _ := s.accounts().total()
	return messages > dead
}

// Summary describes a destination's messages. It never blocks.
func (s *Store) Summary(dest string) Summary {
	a := (*cmp.Or(s.shown.Load(), s.counters.Load()))[dest]
	return a.summary(s.clock.read())
}

// IndexBytes is about what a message takes in the index.
const IndexBytes = 300

// Size returns the bytes of the journal and the index. It never blocks.
func (s *Store) Size() int64 { return s.journal.Size() + s.indexBytes.Load() }

// SizeOf returns the share of Size of the destinations that pick takes. It never blocks.
func (s *Store) SizeOf(pick func(dest string) bool) int64 {
	var stored, theirs, all uint64
	for dest, a := range s.accounts() {
		all += a.messages()
		if pick(dest) {
			stored += a.stored
			theirs += a.messages()
		}
	}
	return int64(stored) + int64(float64(s.indexBytes.Load())*float64(theirs)/float64(max(all, 1)))
}

// Destinations returns, in order, those that have any message. It never blocks.
func (s *Store) Destinations() []string { return s.accounts().destinations() }
