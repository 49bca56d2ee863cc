package parked

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"

	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
)

// errLostBlock says that the index points to a block that the journal no longer has.
var errLostBlock = errors.New("a block of the journal of parked messages is damaged")

// withIndex takes the turn and calls use with a whole index. If use finds the index wrong, it is
// called again with a new one, so it must check the index's file before it has any other effect.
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
	if size := s.index.file.Size(); s.replayed == nil ||
		size > s.indexBytes.Load() { // a rebuild will take the room again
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

func (s *Store) newIndex() *index {
	return newIndex(filepath.Join(s.opts.IndexDir, "parked.index"), s.opts.cacheBytes)
}

// stamp identifies the journal's history and the counters, and so the one index that fits them.
func (s *Store) stamp() []byte {
	head := s.journal.Head().Position
	return append(wire.Uints(nil, indexVersion, head, s.journal.Epochs().At(head-1)), s.journal.Note(countersNote)...)
}

// loadIndex takes up the index that Close saved, and reports whether there was one that fits.
func (s *Store) loadIndex() bool {
	s.index = s.newIndex()
	if !s.index.file.Load(s.stamp()) {
		return false
	}
	for name, a := range s.accounts() {
		s.index.accounts[destinationID(name)] = &namedAccount{name, a}
	}
	return true
}

// resetIndex deletes the index, and leaves the journal to be replayed into a new one.
func (s *Store) resetIndex() {
	s.resets.Add(1)
	s.index.file.Remove()
	s.index = s.newIndex()
	s.replayed = nil
	s.peak = 0
	if s.journal.First() < s.journal.Head().Position || len(s.accounts()) > 0 {
		s.replayed = &journal.Place{}
	}
}

// catchUp finishes a rebuild, if one is under way. After an error it goes on from where it was.
func (s *Store) catchUp(ctx context.Context) error {
	if err := s.interrupted(ctx); err != nil || s.replayed == nil {
		return err
	}
	var d decoder
	for e, err := range s.journal.Scan(*s.replayed, s.journal.Head().Position) {
		err = errors.Join(err, s.interrupted(ctx), s.index.file.Err(), s.spill(false))
		if err != nil {
			return err
		}
		if d.decode(e) {
			for i := range d.records {
				s.index.apply(&d.block, i)
			}
			s.clock.reach(d.records[e.Count-1].since) // in case the latest counters were lost
		}
		*s.replayed = e.End()
	}
	l := s.index.counters()
	if err := s.index.file.Err(); err != nil {
		return err
	}
	s.replayed = nil
	if !maps.Equal(l, s.accounts()) {
		s.counters.Store(&l)
		_ = s.commit(nil, nil) // or the next commit corrects the note
	}
	return nil
}

// spill fails if too much of the index is in memory for want of room on disk. Work that adds
// nothing gets some leeway, since it is what makes room.
func (s *Store) spill(adding bool) error {
	leeway := s.opts.cacheBytes
	if adding {
		leeway = 0
	}
	if err := s.index.file.Spill(leeway); err != nil {
		return fmt.Errorf("writing the index of parked messages: %w", err)
	}
	return nil
}

// audit looks for damage that came while the store was closed, of which a saved index knows
// nothing. A lost dead letter would otherwise hold its key until someone read it.
func (s *Store) audit() {
	ctx := context.Background()
	whole, err := s.survey(ctx, s.journal.First(), s.journal.Head().Position, func(*journal.Entry) error { return nil })
	if err == nil && !whole {
		err = s.rebuild(ctx)
	}
	s.warn(err)
}

// survey visits the entries between two positions, and reports whether damage has spared them all.
func (s *Store) survey(ctx context.Context, from, to uint64, visit func(*journal.Entry) error) (whole bool, err error) {
	whole = true
	arrive := func(position uint64) { whole = whole && (position == from || position <= s.journal.First()) }
	for e, err := range s.journal.Scan(journal.Place{Position: from}, to) {
		err = errors.Join(err, s.interrupted(ctx))
		if err == nil {
			err = visit(e)
		}
		if err != nil {
			return false, err
		}
		arrive(e.Place.Position)
		from = e.End().Position
	}
	arrive(to)
	return whole, nil
}

// rebuild makes the index again.
func (s *Store) rebuild(ctx context.Context) error {
	return s.withIndex(ctx, func(*index) error {
		s.resetIndex()
		return s.catchUp(ctx)
	})
}
