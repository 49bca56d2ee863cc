package parked

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/relay/relay/internal/store/journal"
)

// Apply makes a change in one synced commit: additions, then updates, then removals. After an
// error nothing has changed. It neither alters nor keeps what c points to, but for the notes.
func (s *Store) Apply(c Change) error {
	for _, messages := range [][]Message{c.Add, c.Update} {
		for i := range messages {
			if state := messages[i].State; state >= states {
				return fmt.Errorf("a parked message cannot be in state %d", state)
			}
		}
	}
	if c.Empty() {
		return s.journal.Append(journal.Commit{Notes: c.Notes})
	}
	return s.withIndex(context.Background(), func(*index) error {
		if err := s.spill(len(c.Add) > 0); err != nil {
			return err
		}
		return s.commit(c.blocks(s.clock.read(), s.journal.Head().Position), c.Notes)
	})
}

// RemoveRequeued removes messages that are records again. If that fails, as on a full volume, Summary
// still leaves them out, since their queues count them now.
func (s *Store) RemoveRequeued(refs []uint64) error {
	err := s.Apply(Change{Remove: refs})
	if err != nil {
		_ = s.withIndex(context.Background(), func(x *index) error { // at worst they count twice
			count := func(sign uint64) {
				for _, ref := range refs {
					if at := x.slot(ref); at.ref != 0 {
						x.count(&at, sign)
					}
				}
			}
			count(minusOne)
			without := x.counters()
			count(1)
			if x.file.Err() == nil {
				s.shown.Store(&without)
			}
			return nil
		})
	}
	return err
}

// blocks encodes c for the end of the journal. A new message's Ref is the position that follows
// its first record, which no other can have.
func (c *Change) blocks(now reading, head uint64) []block {
	added := make([]record, len(c.Add))
	updated := make([]record, len(c.Update))
	removed := make([]record, len(c.Remove))
	for i, m := range c.Add {
		m.Ref = head + uint64(i) + 1
		added[i] = record{Message: m, due: now.after(m.Wait), since: now.before(m.Waited)}
		if !m.Due.IsZero() {
			added[i].due = now.at(m.Due)
		}
	}
	for i, m := range c.Update {
		updated[i] = record{Message: m, due: now.after(m.Wait)}
	}
	for i, ref := range c.Remove {
		removed[i].Ref = ref
	}
	return appendBlocks(appendBlocks(appendBlocks(nil, kindPut, added), kindUpdate, updated), kindRemove, removed)
}

// commit writes blocks, notes and the counters. The index goes first, because the counters come from
// it, and is put back if the journal refuses.
func (s *Store) commit(blocks []block, notes journal.Notes) error {
	x := s.index
	c := journal.Commit{Notes: journal.Notes{}}
	edits := make([]edit, 0, len(blocks)*blockRecords/2)
	for b := range blocks {
		c.Entries = append(c.Entries, blocks[b].entry)
		for i := range blocks[b].records {
			edits = append(edits, x.apply(&blocks[b], i))
		}
	}
	l := x.counters()
	now := s.clock.read()
	if err := x.file.Err(); err != nil {
		return err
	}

	maps.Copy(c.Notes, notes)
	c.Notes[countersNote] = l.encode(now)
	if s.journal.Note(format1Note) != nil {
		c.Notes[format1Note] = nil
	}
	if err := s.journal.Append(c); err != nil {
		for _, e := range slices.Backward(edits) {
			x.replace(&e.after, &e.before)
		}
		return err
	}
	s.counters.Store(&l)
	s.shown.Store(nil)
	s.noted = now.tick

	for b := range blocks {
		x.locate(&blocks[b], c.Entries[b].Place)
	}
	if err := x.file.Err(); err != nil { // too late for the change to be tried again
		s.warn(err)
		s.resetIndex()
	}
	return nil
}
