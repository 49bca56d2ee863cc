package parked

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
)

// Apply makes a change in one synced commit: first additions, then updates, then
// removals. After an error, nothing has changed. Apply does not modify c's messages or
// keep references to them. It does keep c's notes.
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

// RemoveRequeued removes parked messages that the caller has put back in their destinations' queues. If the removal
// fails, for example on a full volume, Summary still stops counting the messages, because the queues now count them.
func (s *Store) RemoveRequeued(refs []uint64) error {
	err := s.Apply(Change{Remove: refs})
	if err != nil {
		// Subtract the messages from the counts in memory. If that fails too, the only harm is that the status counts
		// the messages twice: as parked, and as queued.
		_ = s.withIndex(context.Background(), func(x *index) error {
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

// blocks encodes a change to the parked messages as blocks, to append at the end of the journal (head). A new message's
// id in the store (Ref) is the position of its first record plus one, so no two messages have the same id.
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
		removed[i].Message.Ref = ref
	}

	blocks := appendBlocks(nil, kindPut, added)
	blocks = appendBlocks(blocks, kindUpdate, updated)
	return appendBlocks(blocks, kindRemove, removed)
}

// commit writes blocks, notes and the counters to the journal. It updates the index first, because the counters are
// computed from the index. If the write to the journal fails, commit undoes the update of the index.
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
	c.Notes[notekey.ParkedCounters] = l.encode(now)
	if err := s.appendCounted(c, &l); err != nil {
		for _, e := range slices.Backward(edits) {
			x.replace(&e.after, &e.before)
		}
		return err
	}
	s.shown.Store(nil)
	s.noted = now.tick

	for b := range blocks {
		x.locate(&blocks[b], c.Entries[b].Place)
	}
	if err := x.file.Err(); err != nil {
		// Only log the index's error. The change is already committed, and an error would make the caller repeat it.
		s.warn(err)
		s.resetIndex()
	}
	return nil
}

// appendCounted writes a commit to the journal, and then publishes the counters that include it.
func (s *Store) appendCounted(c journal.Commit, next *counters) error {
	s.appending.Lock()
	defer s.appending.Unlock()
	if err := s.journal.Append(c); err != nil {
		return err
	}
	s.counters.Store(next)
	return nil
}

// awaitCounters waits until the counts of parked messages include every commit whose notes can be read. A commit's
// notes become visible a moment before its counts. Without this wait, a search could learn from a note that a message
// was parked, then see a count of zero parked messages, and so miss the message.
func (s *Store) awaitCounters() {
	s.appending.Lock()
	defer s.appending.Unlock()
}
