package queue

import (
	"context"
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// totalKey, beside the chunks of a queue's skipped set, holds the count and the bytes of all that it has skipped.
const totalKey = "total"

// tallies change in the same commits as the parked messages that they count. The note under notekey.Ended has
// delivered, duplicates and superseded, as uvarints.
type tallies struct {
	skipped    journal.Tally
	delivered  uint64 // parked messages that were delivered
	duplicates uint64 // parked messages that proved to be duplicates
	superseded uint64 // queued records that were superseded
	withdrawn  bool   // the set of withdrawn records is not empty
}

func loadTallies(log *journal.Journal, queue string) tallies {
	total := wire.Reader{Rest: log.Note(SkippedSet(log, queue).Prefix + totalKey)}
	ended := wire.Reader{Rest: log.Note(notekey.Ended + queue)}
	return tallies{
		skipped:    readTally(&total),
		delivered:  ended.Uint(),
		duplicates: ended.Uint(),
		superseded: ended.Uint(),
		withdrawn:  !withdrawnSet(log, queue).Load().Empty(),
	}
}

// SkippedSet returns the positions that a queue has skipped, given the parked store's journal.
func SkippedSet(log *journal.Journal, queue string) positions.Set {
	return positions.Set{Journal: log, Prefix: notekey.Skipped + queue + "/"}
}

// withdrawnSet returns the positions that a queue has skipped while its receiver may have had their records.
func withdrawnSet(log *journal.Journal, queue string) positions.Set {
	return positions.Set{Journal: log, Prefix: notekey.Withdrawn + queue + "/"}
}

// Skipped returns the positions of the records that were parked or discarded.
func (q *Queue) Skipped() positions.Set { return SkippedSet(q.dir.ParkedLog, q.name) }

// Commit stores a change. If the change parks a message and there is no room, the error is storage.ErrFull.
func (q *Queue) Commit(ctx context.Context, c *Change) error {
	if c.Empty() {
		return nil
	}
	if added := c.parked.Add; len(added) > 0 {
		delayed := slices.ContainsFunc(added, func(m parked.Message) bool { return m.State == parked.Delayed })
		if err := q.dir.RoomToPark(ctx, routing.Owner(q.name), delayed); err != nil {
			return err
		}
		for i := range added {
			added[i].Destination = q.name
			if q.routes.Address != "" {
				added[i].To = q.routes.Address
			}
		}
	}

	// The copies are stored first, so that a search finds each message in one place or in both.
	storeCopies := func() {
		if !c.finished.Empty() {
			q.dir.AppendSpare(q.dir.Messages, journal.Commit{Entries: c.finished.Entries()})
			c.finished = routing.Requeue{}
		}
	}
	if err := q.observer.Commit(&c.report, storeCopies, func() error { return q.apply(c) }); err != nil {
		return err
	}
	for reason, n := range newDeadLetters(c.parked.Add, c.parked.Update) {
		q.events.DeadLetter(routing.Owner(q.name), reason, n)
	}
	return nil
}

// apply commits a change to the parked store, with the queue's notes there.
func (q *Queue) apply(c *Change) error {
	q.committing.Lock()
	defer q.committing.Unlock()
	t := q.tallies // Only the holder of q.committing writes them.
	t.skipped = t.skipped.Plus(c.tallies.skipped)
	t.delivered += c.tallies.delivered
	t.duplicates += c.tallies.duplicates
	t.superseded += c.tallies.superseded

	change := c.parked
	change.Notes = journal.Notes{}
	if len(c.skipped) > 0 {
		change.Notes[q.Skipped().Prefix+totalKey] = wire.Uints(nil, t.skipped.Count, t.skipped.Bytes)
		q.Skipped().Add(change.Notes, c.skipped)
		if c.InDoubt {
			withdrawnSet(q.dir.ParkedLog, q.name).Add(change.Notes, c.skipped)
			t.withdrawn = true
		}
	}
	if c.tallies.delivered+c.tallies.duplicates+c.tallies.superseded > 0 {
		change.Notes[notekey.Ended+q.name] = wire.Uints(nil, t.delivered, t.duplicates, t.superseded)
	}
	if err := q.dir.Parked.Apply(change); err != nil {
		return err
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	q.tallies = t
	return nil
}

// newDeadLetters counts, by reason, the dispositions that make a dead letter. A message that was read from the
// parked store as a dead letter is not new.
func newDeadLetters(lists ...[]parked.Message) map[string]int {
	dead := map[string]int{}
	for _, messages := range lists {
		for i := range messages {
			if m := &messages[i]; m.State == parked.Dead && m.Died == 0 {
				dead[m.Reason]++
			}
		}
	}
	return dead
}

// HasWithdrawn reports whether any record has been skipped while it was in doubt, since the last ResolveWithdrawn.
func (q *Queue) HasWithdrawn() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.tallies.withdrawn
}

// ResolveWithdrawn says that the cursor has reached the receiver's mark, and has been saved. From now on the skip
// hash covers the withdrawn records after the cursor too.
func (q *Queue) ResolveWithdrawn(context.Context) error {
	if err := q.dir.Messages.Sync(); err != nil {
		return err
	}
	q.committing.Lock()
	defer q.committing.Unlock()
	notes := journal.Notes{}
	withdrawnSet(q.dir.ParkedLog, q.name).Remove(notes, 0, envelope.MaxPosition, nil)
	if err := q.dir.Parked.Apply(parked.Change{Notes: notes}); err != nil {
		return err
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	q.tallies.withdrawn = false
	return nil
}

// forget deletes the notes about the skipped records in [from, to), but for those in keep, which may be nil.
func (q *Queue) forget(from, to uint64, keep *positions.Bitmap) error {
	q.committing.Lock()
	defer q.committing.Unlock()
	notes := journal.Notes{}
	q.Skipped().Remove(notes, from, to, keep)
	withdrawnSet(q.dir.ParkedLog, q.name).Remove(notes, from, to, keep)
	if len(notes) == 0 {
		return nil
	}
	return q.dir.Parked.Apply(parked.Change{Notes: notes})
}
