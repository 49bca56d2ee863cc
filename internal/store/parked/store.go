// Package parked keeps the messages that wait outside their destination's queue. Such a message is delayed, is claimed
// by another node, waits for a retry, waits for an earlier message with its key, or is a dead letter.
//
// Invariants:
//   - The journal holds all the data, and the index is only a cache. A saved index is used only after a clean Close
//     with the same journal, and each page is checked when it is read. Otherwise the index is rebuilt.
//   - Each change is one synced commit, which also stores the counts of messages in a note of the journal. So Open
//     needs to read only that note.
//   - Memory use does not grow with the number of messages: the index is on disk, with a cache of fixed size.
//   - Damage to the journal affects only the block (the journal entry) that it hit. The block's messages are lost, or
//     its updates or removals are undone. The counts and the keys' queues are corrected once the damage is found.
//   - Waiting times are measured on a clock that never goes backward.
//
// A Store is safe for concurrent use. Its methods may block unless they say otherwise.
package parked

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	// Journal stores the messages. Nothing else may append entries to it, and it must
	// stay open until Close returns.
	Journal *journal.Journal
	// IndexDir is the directory for the index file. It is always on the real filesystem, and is created when it is
	// first needed.
	IndexDir string
	Logger   *slog.Logger // gets the store's warnings; nil means no logging

	cacheBytes int // the size of the index's cache; zero means 8 MiB
}

// A Store holds parked messages.
type Store struct {
	opts     Options
	journal  *journal.Journal
	clock    clock
	counters atomic.Pointer[counters] // the per-destination counts as of the last commit; never modified
	// shown, if not nil, is the counts of parked messages that the status shows until the next commit. It is set when
	// requeued messages could not be removed, so that they are not counted twice.
	shown      atomic.Pointer[counters]
	resets     atomic.Uint64 // how many times the index has been deleted to be rebuilt
	indexBytes atomic.Int64  // the size of the index when the store was last unlocked
	closed     chan struct{}
	close      func() error
	background sync.WaitGroup

	// appending is locked from the start of a commit's write until the counts of parked messages include that commit. A
	// reader takes the lock to wait for the counts.
	appending iolock.Mutex

	compacting iolock.Mutex
	// residue is the number of unneeded bytes that stayed in the journal after the last full pass of compaction. The
	// lock in the field compacting guards it.
	residue int64

	// turn is the store's lock. It is a channel so that a goroutine can stop waiting for the lock. The lock guards the
	// fields below, and must be held to append entries to the journal.
	turn     chan struct{}
	index    *index
	replayed *journal.Place // how far a rebuild has read the journal; nil if the index is complete
	peak     uint64         // the highest number of messages since the index was built
	noted    tick           // when the counts of parked messages, and the clock, were last saved
}

// Open returns a store without waiting for its index. If the index must be rebuilt from the journal, the rebuild runs
// in the background, and the methods that need the index wait for the rebuild.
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
		s.background.Go(s.checkForDamage)
	} else {
		s.resetIndex()
		if s.replayed != nil {
			s.background.Go(func() { s.warn(s.withIndex(context.Background(), func(*index) error { return nil })) })
		}
	}
	return s, nil
}

// Close saves the index for the next Open. If the index is being rebuilt, Close stops the rebuild instead. Every change
// to a message is already in the journal, so an error means only that the time on the store's clock could not be saved.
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

// waiting reports whether any parked message is not a dead letter. Only such messages wait for a time on the store's
// clock.
func (s *Store) waiting() bool {
	messages, dead, _ := s.accounts().total()
	return messages > dead
}

// Summary describes a destination's messages. It never blocks.
func (s *Store) Summary(dest string) Summary {
	a := (*cmp.Or(s.shown.Load(), s.counters.Load()))[dest]
	return a.summary(s.clock.read())
}

// IndexBytes is roughly how many bytes one message takes in the index.
const IndexBytes = 300

// Size returns the bytes of the journal and the index. It never blocks.
func (s *Store) Size() int64 { return s.journal.Size() + s.indexBytes.Load() }

// SizeOf returns the part of Size that belongs to the destinations for which pick is
// true. It never blocks.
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

// Destinations returns the sorted names of the destinations that have parked messages.
// It never blocks.
func (s *Store) Destinations() []string { return s.accounts().destinations() }

// withIndex locks the store, finishes any rebuild of the index, and calls the function use. If the index turns out to
// be damaged, withIndex rebuilds the index and calls the function again. So the function must check the Err of the
// index's file before it does anything with a lasting effect.
func (s *Store) withIndex(ctx context.Context, use func(*index) error) error {
	select {
	case s.turn <- struct{}{}:
		defer s.endTurn()
	case <-s.closed:
		return ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
	const tries = 3
	for try := 1; ; try++ {
		err := s.catchUp(ctx)
		if err == nil {
			err = use(s.index)
		}
		fault := s.index.file.Err()
		if fault == nil && !errors.Is(err, errLostBlock) {
			return err
		}
		if fault == nil {
			fault = err
		}
		s.opts.Logger.Warn("rebuilding the index of parked messages", "cause", fault)
		s.resetIndex()
		if try == tries {
			return fmt.Errorf("rebuilding the index of parked messages: %w", fault)
		}
	}
}

func (s *Store) endTurn() {
	messages, _, _ := s.accounts().total()
	s.peak = max(s.peak, messages)

	// While the index is being rebuilt, do not report a smaller size for it, because it will grow back.
	if size := s.index.file.Size(); s.replayed == nil || size > s.indexBytes.Load() {
		s.indexBytes.Store(size)
	}
	<-s.turn
}

func (s *Store) interrupted(ctx context.Context) error {
	select {
	case <-s.closed:
		return ErrClosed
	default:
		return ctx.Err()
	}
}
