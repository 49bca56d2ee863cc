package parked

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"

	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
)

// errLostBlock says that the index points to a block that the journal no longer has.
var errLostBlock = errors.New("a block of the journal of parked messages is damaged")

func (s *Store) newIndex() *index {
	return newIndex(filepath.Join(s.opts.IndexDir, "parked.index"), s.opts.cacheBytes)
}

// stamp returns bytes that identify the journal's current contents and counters. The store's Close saves these bytes
// with the index. Open uses the saved index only if stamp still returns the same bytes.
func (s *Store) stamp() []byte {
	head := s.journal.Head().Position
	stamp := wire.Uints(nil, indexVersion, head, s.journal.Epochs().At(head-1))
	return append(stamp, s.journal.Note(notekey.ParkedCounters)...)
}

// loadIndex loads the index that Close saved. It reports false if there is none that
// matches the journal.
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

// resetIndex deletes the index, and starts an empty index. The next call to catchUp fills the new index from the
// journal.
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

// catchUp finishes a rebuild of the index, if one is in progress. After an error, the
// next call continues from the same place.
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
			// Damage may have destroyed the clock's last saved time, so make sure that the clock is not behind this
			// record.
			s.clock.reach(d.records[e.Count-1].since)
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
		// Save the corrected counts. If that fails, the next commit saves them.
		_ = s.commit(nil, nil)
	}
	return nil
}

// spill tries again to write the index pages that could not be written earlier. If adding is true, the caller will add
// messages, and spill fails if any page stays unwritten. Otherwise the caller is freeing disk space, and the unwritten
// pages may take as much memory as the cache.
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

// checkForDamage looks for damage to the journal that happened while the store was closed, and rebuilds the index if it
// finds any. A saved index does not show such damage. Without this check, a destroyed dead letter would block the later
// messages with its key until someone tried to read the dead letter.
func (s *Store) checkForDamage() {
	ctx := context.Background()
	whole, err := s.survey(ctx, s.journal.First(), s.journal.Head().Position, func(*journal.Entry) error { return nil })
	if err == nil && !whole {
		err = s.rebuild(ctx)
	}
	s.warn(err)
}

// survey calls visit for each entry between two positions, and reports whether the
// range is free of damage.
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

// rebuild deletes the index, and builds a new one from the journal.
func (s *Store) rebuild(ctx context.Context) error {
	return s.withIndex(ctx, func(*index) error {
		s.resetIndex()
		return s.catchUp(ctx)
	})
}
