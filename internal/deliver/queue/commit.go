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

// totalKey is the last part of the key of one note, which holds the count and the bytes of all the records that a queue
// has parked or discarded. The notes with those records' positions have the same key prefix.
const totalKey = "total"

// tallies are the counts of a queue that are stored with its parked messages, and change in the same commits. The note
// under notekey.Ended holds the fields delivered, duplicates, superseded and dropped, as uvarints.
type tallies struct {
	skipped    journal.Tally
	delivered  uint64 // parked messages that were delivered
	duplicates uint64 // parked messages that proved to be duplicates
	superseded uint64 // queued records that were superseded
	dropped    uint64 // messages that were dropped to make room
	withdrawn  bool   // set if records were parked or discarded that the receiver may already have had
}

func loadTallies(log *journal.Journal, queue string) tallies {
	total := wire.Reader{Rest: log.Note(SkippedSet(log, queue).Prefix + totalKey)}
	ended := wire.Reader{Rest: log.Note(notekey.Ended + queue)}
	return tallies{
		skipped:    readTally(&total),
		delivered:  ended.Uint(),
		duplicates: ended.Uint(),
		superseded: ended.Uint(),
		dropped:    ended.Uint(),
		withdrawn:  !withdrawnSet(log, queue).Load().Empty(),
	}
}

// SkippedSet returns the positions of the records that a queue has parked or discarded. log is the parked store's
// journal.
func SkippedSet(log *journal.Journal, queue string) positions.Set {
	return positions.Set{Journal: log, Prefix: notekey.Skipped + queue + "/"}
}

// withdrawnSet returns the positions of the records that a queue parked or discarded at a time when its receiver might
// already have had them.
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

	// When a parked message ends, a copy of it goes to the journal. Store the copies before the parked messages are
	// removed, so that a search always finds each message in at least one of the two places.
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

// apply commits a change to the parked store. The same commit updates the queue's counts, and the positions of its
// parked and discarded records, which are kept in that store's notes.
func (q *Queue) apply(c *Change) error {
	q.committing.Lock()
	defer q.committing.Unlock()
	// Reading the queue's counts needs no lock here: only a commit changes them, and commits run one at a time.
	t := q.tallies
	t.skipped = t.skipped.Plus(c.tallies.skipped)
	t.delivered += c.tallies.delivered
	t.duplicates += c.tallies.duplicates
	t.superseded += c.tallies.superseded
	t.dropped += c.tallies.dropped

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
	if c.tallies.delivered+c.tallies.duplicates+c.tallies.superseded+c.tallies.dropped > 0 {
		change.Notes[notekey.Ended+q.name] = wire.Uints(nil, t.delivered, t.duplicates, t.superseded, t.dropped)
	}
	if err := q.dir.Parked.Apply(change); err != nil {
		return err
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	q.tallies = t
	return nil
}

// newDeadLetters counts the messages in lists that are becoming dead letters, by reason. It does not count a message
// that was already a dead letter when it was read from the parked store.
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

// HasWithdrawn reports whether the queue has parked or discarded any record that its receiver might already have, and
// the receiver's mark has not yet cleared that doubt.
func (q *Queue) HasWithdrawn() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.tallies.withdrawn
}

// ResolveWithdrawn ends the doubt about the records that were parked or discarded when the receiver might already have
// had them. Call it once the cursor has reached the receiver's mark, and has been saved. From then on, the hash in each
// mark counts such records after the cursor as not sent.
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

// forget removes the positions in [from, to) from the queue's stored sets of parked and discarded records. The
// positions in keep stay. keep may be nil.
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
