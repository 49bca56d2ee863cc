package parked

import (
	"context"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
)

// noteEvery is how often the store's clock is saved while messages wait. If the node crashes and the wall clock then
// goes backward, a message waits at most this much longer than it should.
const noteEvery = time.Minute

// Compact frees the disk space of messages that have been removed. Call it about once a second. It works in steps, and
// other calls to the store can run between the steps.
//
// It moves the messages that are still parked from the oldest segment to the end of the journal, and drops that
// segment. It repeats this while the finished segments are over twice the size of the parked messages. So it frees at
// least one byte for each byte that it moves.
//
// While urgent reports true, Compact starts as soon as 1/32 of the journal is no longer needed, and shrinks the index
// too.
func (s *Store) Compact(ctx context.Context, urgent func() bool) error {
	s.compacting.Lock()
	defer s.compacting.Unlock()
	if err := s.withIndex(ctx, s.dropAllIfEmpty); err != nil {
		return err
	}
	if err := s.compactJournal(ctx, urgent); err != nil {
		return err
	}
	return s.withIndex(ctx, func(x *index) error {
		if s.oversized(x, urgent()) {
			s.resetIndex()
			return s.catchUp(ctx)
		}
		if s.waiting() && s.clock.read().tick-s.noted >= tick(noteEvery.Microseconds()) {
			return s.commit(nil, nil)
		}
		return nil
	})
}

// compactJournal frees the parked store's segments, oldest first, for as long as enough of their bytes belong to
// removed messages. It visits each segment at most once.
func (s *Store) compactJournal(ctx context.Context, urgent func() bool) error {
	const least = 4 << 10
	s.residue = min(s.residue, s.waste())
	pressed := s.waste()-s.residue >= max(s.journal.Size()/32, least) && urgent()
	segments := s.journal.Segments()
	for i, oldest := range segments {
		newest := i == len(segments)-1
		if (newest || !s.wasteful()) && (!pressed || !urgent() || s.waste() <= s.residue) {
			return nil
		}
		if newest {
			if err := s.journal.Roll(); err != nil {
				return err
			}
			oldest = s.journal.Segments()[0]
		}
		if dropped, err := s.vacate(ctx, oldest); !dropped || err != nil {
			return err
		}
	}
	s.residue = s.waste()
	return nil
}

// waste returns the bytes of the journal that no message needs.
func (s *Store) waste() int64 {
	_, _, stored := s.accounts().total()
	return max(s.journal.Size()-int64(stored), 0)
}

// dropAllIfEmpty deletes the index and the journal's entries if no message is left.
// Only the last segment needs free space to be dropped, so this works on a full disk.
func (s *Store) dropAllIfEmpty(x *index) error {
	if len(s.accounts()) > 0 {
		return nil
	}
	if x.file.Size() > 0 {
		x.file.Remove()
		s.index = s.newIndex()
		s.peak = 0
	}
	return s.journal.Drop(s.journal.Head().Position)
}

// finished returns the segments that are no longer written.
func finished(segments []journal.Segment) []journal.Segment {
	return segments[:max(len(segments)-1, 0)]
}

func (s *Store) wasteful() bool {
	var size uint64
	for _, segment := range finished(s.journal.Segments()) {
		size += uint64(segment.Size)
	}
	_, _, stored := s.accounts().total()
	return size > 2*stored
}

// oversized reports whether the index should be rebuilt to make it smaller. That is true if the index is mostly free
// pages, and is quick to rebuild. If urgent is set (disk space is short), it is also true once the number of messages
// has fallen by an eighth from its peak.
func (s *Store) oversized(x *index, urgent bool) bool {
	const slack, perMessage, quick, least = 256 << 10, 2 << 10, 1 << 18, 64
	messages, _, _ := s.accounts().total()
	if urgent && s.peak >= messages+max(s.peak/8, least) {
		return true
	}
	return uint64(x.file.Size()) > slack+perMessage*messages && s.journal.Head().Position-s.journal.First() < quick
}

// vacate moves the messages that are still parked out of the oldest segment, and drops the segment. The segment's
// updates and removals need not be moved, because they refer only to messages that were stored earlier.
//
// If the index is rebuilt meanwhile, vacate keeps the segment. A rebuild can bring back a message that vacate did not
// move because it seemed to be removed.
func (s *Store) vacate(ctx context.Context, oldest journal.Segment) (dropped bool, err error) {
	resets := s.resets.Load()
	whole, err := s.moveAll(ctx, oldest)
	if err != nil {
		return false, err
	}
	err = s.withIndex(ctx, func(*index) error {
		dropped = s.resets.Load() == resets
		if !dropped {
			return nil
		}
		return s.journal.Drop(oldest.End)
	})
	if err == nil && !whole {
		// Rebuild the index, so that it forgets the messages that damage destroyed.
		err = s.rebuild(ctx)
	}
	return dropped, err
}

// moveAll copies a segment's messages that are still parked to the end of the journal, a batch at a time. whole is true
// if the segment had no damage.
//
// A commit is never split between segments. So a batch takes about a quarter of a segment, unless it is one entry.
// Otherwise segments would grow with each compaction, and so would the spare room that is needed to copy one.
func (s *Store) moveAll(ctx context.Context, from journal.Segment) (whole bool, err error) {
	var d decoder
	var refs []uint64
	var unpacked, stored int64 // the size of the batch in memory, and on disk
	// Copy at least 4 KiB in each commit. In a smaller commit, the frames' headers would take too much of the disk
	// space.
	mostStored := max(s.journal.SegmentBytes()/4, 4<<10)
	whole, err = s.survey(ctx, from.First, from.End, func(e *journal.Entry) error {
		if !d.decodeMeta(e) || d.kind != kindPut {
			return nil
		}
		full := len(refs) >= stepCount || unpacked >= stepBytes || stored+e.Size() > mostStored
		if full && len(refs) > 0 {
			if err := s.move(ctx, refs, from.End); err != nil {
				return err
			}
			refs = refs[:0]
			unpacked = 0
			stored = 0
		}
		for i := range d.records {
			refs = append(refs, d.records[i].Message.Ref)
		}
		unpacked += int64(envelope.Block(e.Body).Size())
		stored += e.Size()
		return nil
	})
	if err != nil {
		return false, err
	}
	return whole, s.move(ctx, refs, from.End)
}

// move writes the messages with the given refs again at the end of the journal, with their current status. It skips a
// message that has been removed, or whose latest full copy is already at or after the given position.
func (s *Store) move(ctx context.Context, refs []uint64, before uint64) error {
	return s.withIndex(ctx, func(x *index) error {
		var live []slot
		for _, ref := range refs {
			if at := x.slot(ref); at.ref != 0 && at.body.Position < before {
				live = append(live, at)
			}
		}
		records, err := s.fetch(live)
		if err != nil || len(records) == 0 {
			return err
		}
		if err := s.spill(false); err != nil {
			return err
		}
		return s.commit(appendBlocks(nil, kindPut, records), nil)
	})
}
