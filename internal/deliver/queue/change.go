package queue

import (
	"context"
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
)

// These are in the notes of the parked store's journal, each followed by the destination.
const (
	skippedPrefix   = "left/"      // the skipped positions, and under totalKey their count and bytes
	withdrawnPrefix = "withdrawn/" // those of them that were skipped while they were in doubt
	endedPrefix     = "ended/"     // how many parked messages were delivered and were duplicates, and how many queued ones were superseded
	totalKey        = "total"
)

// tallies change in the same commits as the parked messages that they count.
type tallies struct {
	skipped               journal.Tally
	delivered, duplicates uint64
	superseded            uint64
	withdrawn             bool // the set of those has any
}

func (q *Queue) loadTallies() tallies {
	log := q.dir.ParkedLog
	ended := wire.Reader{Rest: log.Note(endedPrefix + q.name)}
	return tallies{
		readTally(&wire.Reader{Rest: log.Note(q.Skipped().Prefix + totalKey)}),
		ended.Uint(),
		ended.Uint(),
		ended.Uint(),
		!q.withdrawn().Load().Empty(),
	}
}

// SkippedSet returns the positions that a destination skips, in the parked store's journal.
func SkippedSet(log *journal.Journal, destination string) positions.Set {
	return positions.Set{Journal: log, Prefix: skippedPrefix + destination + "/"}
}

// Unneeded implements storage.Holder.
func (q *Queue) Unneeded() *positions.Bitmap { return q.Skipped().Load() }

// Skipped returns the positions that were parked or discarded.
func (q *Queue) Skipped() positions.Set { return SkippedSet(q.dir.ParkedLog, q.name) }

func (q *Queue) withdrawn() positions.Set {
	return positions.Set{Journal: q.dir.ParkedLog, Prefix: withdrawnPrefix + q.name + "/"}
}

// A Change is records to skip and changes to parked messages, all of one destination, for one commit.
// Its zero value is empty.
type Change struct {
	// InDoubt says that the receiver may already have the records. The skip hash then leaves them out
	// until ResolveWithdrawn, so that the receiver's mark can still be verified.
	InDoubt bool

	change    parked.Change
	positions []uint64
	tallies   tallies
	finished  routing.Requeue
	bytes     int

	states    map[envelope.State]routing.Sources // for the tracker
	discarded positions.Map                      // the claims of the discarded messages
}

// tell notes a record's new state for the relay that sent it here.
func (c *Change) tell(l *routing.Lineage, s envelope.State) {
	if s == envelope.Discarded && l.Claim != 0 {
		c.discarded.Set(envelope.Run{First: l.Claim - 1, End: l.Claim}, s)
	}
	if l.Source.Lane == 0 {
		return
	}
	if c.states == nil {
		c.states = map[envelope.State]routing.Sources{}
	}
	sources := c.states[s]
	sources.Add(l.Source)
	c.states[s] = sources
}

// Empty reports whether c changes nothing.
func (c *Change) Empty() bool { return len(c.positions) == 0 && c.change.Empty() }

// First returns the first position that c skips, and whether there is one.
func (c *Change) First() (uint64, bool) {
	if len(c.positions) == 0 {
		return 0, false
	}
	return c.positions[0], true
}

// Bytes returns about how much room c takes, in memory or on disk.
func (c *Change) Bytes() int { return c.bytes }

// Discard skips a record.
func (c *Change) Discard(position uint64, e *envelope.Envelope, l routing.Lineage) {
	c.skip(position, e)
	c.tell(&l, envelope.Discarded)
}

func (c *Change) skip(position uint64, e *envelope.Envelope) {
	c.positions = append(c.positions, position)
	c.tallies.skipped = c.tallies.skipped.Plus(routing.Tally(e))
	c.bytes += parked.IndexBytes + len(e.Data)
}

// Park skips a record, and parks a copy of it with a disposition.
func (c *Change) Park(position uint64, e *envelope.Envelope, l routing.Lineage, as parked.Message) {
	c.skip(position, e)
	c.tell(&l, stateOf(&as))
	as.Envelope = e.Clone()
	as.Lineage = l
	c.change.Add = append(c.change.Add, as)
}

// Update gives a parked message another disposition. It keeps its attempts, unless that has more.
func (c *Change) Update(m *parked.Message, as parked.Message) {
	c.tell(&m.Lineage, stateOf(&as))
	as.Ref = m.Ref
	as.Replay = m.Replay
	as.Attempts = max(as.Attempts, m.Attempts)
	c.change.Update = append(c.change.Update, as)
	c.bytes += parked.IndexBytes
}

// Remove discards a parked message.
func (c *Change) Remove(m *parked.Message) { c.remove(m, envelope.Discarded) }

func (c *Change) remove(m *parked.Message, end envelope.State) {
	c.tell(&m.Lineage, end)
	c.change.Remove = append(c.change.Remove, m.Ref)
	c.bytes = c.bytes + parked.IndexBytes + len(m.Data)
}

// Delivered removes a parked message that has been delivered. A copy stays in the journal to be found.
func (c *Change) Delivered(m *parked.Message) {
	c.remove(m, envelope.Delivered)
	c.tallies.delivered++
	c.finished.Add(&m.Envelope, m.Lineage, routing.Meta{Flags: routing.Delivered, Attempts: m.Attempts}, m.Destination)
}

func (c *Change) duplicate(m *parked.Message) {
	c.remove(m, envelope.Delivered)
	c.tallies.duplicates++
	c.finished.Add(&m.Envelope, m.Lineage, routing.Meta{Flags: routing.Duplicate}, m.Destination)
}

// Commit stores a change. If it parks a message and there is no room, the error is storage.ErrFull.
func (q *Queue) Commit(ctx context.Context, c *Change) error {
	if c.Empty() {
		return nil
	}
	change := c.change
	if len(change.Add) > 0 {
		delayed := slices.ContainsFunc(change.Add, func(m parked.Message) bool { return m.State == parked.Delayed })
		if err := q.dir.RoomToPark(ctx, routing.Owner(q.name), delayed); err != nil {
			return err
		}
	}
	ended := q.tracker.UpdateAliased(receipts.Duplicates(q.name), &c.discarded) + q.tellOf(c, envelope.State.Settled)
	if q.site != nil && len(change.Add) > 0 { // or its fleet would take the skipped broadcasts for delivered
		ended += q.tellOf(c, envelope.State.Held)
	}
	if !c.finished.Empty() { // first, so that a search finds them in one place or both
		q.dir.AppendSpare(q.dir.Messages, journal.Commit{Entries: c.finished.Entries()})
		c.finished = routing.Requeue{}
	}
	if ended > 0 {
		_ = q.dir.Messages.Sync() // if a crash undoes the ends, those messages count as lost, and are sent again
	}
	for i := range change.Add {
		change.Add[i].Destination = q.name
		if q.site != nil { // so that an export sends it to no other
			change.Add[i].To = q.Site()
		}
	}

	q.committing.Lock()
	defer q.committing.Unlock()
	t := q.tallies // only this lock's holder writes it
	t.skipped = t.skipped.Plus(c.tallies.skipped)
	t.delivered += c.tallies.delivered
	t.duplicates += c.tallies.duplicates
	change.Notes = journal.Notes{}
	if len(c.positions) > 0 {
		change.Notes[q.Skipped().Prefix+totalKey] = wire.Uints(nil, t.skipped.Count, t.skipped.Bytes)
		q.Skipped().Add(change.Notes, c.positions)
		if c.InDoubt {
			q.withdrawn().Add(change.Notes, c.positions)
			t.withdrawn = true
		}
	}
	t.superseded += c.tallies.superseded
	if c.tallies.delivered+c.tallies.duplicates+c.tallies.superseded > 0 {
		change.Notes[endedPrefix+q.name] = wire.Uints(nil, t.delivered, t.duplicates, t.superseded)
	}
	if err := q.dir.Parked.Apply(change); err != nil {
		return err
	}
	q.setTallies(t)
	q.tellOf(c, envelope.State.Held)
	q.countDead(slices.Concat(change.Add, change.Update))
	return nil
}

// tellOf gives the tracker those of a change's states that pick takes, and returns how many were news.
func (q *Queue) tellOf(c *Change, pick func(envelope.State) bool) (news uint64) {
	for s, sources := range c.states {
		if pick(s) {
			news += q.tell(sources, s)
		}
	}
	return news
}

func (q *Queue) setTallies(t tallies) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.tallies = t
}

func (q *Queue) countDead(messages []parked.Message) {
	dead := map[string]int{}
	for i := range messages {
		if m := &messages[i]; m.State == parked.Dead && m.Died == 0 { // a new disposition, not one that was read
			dead[m.Reason]++
		}
	}
	for reason, n := range dead {
		q.events.DeadLetter(routing.Owner(q.name), reason, n)
	}
}

// HasWithdrawn reports whether any record was skipped while it was in doubt, since the last ResolveWithdrawn.
func (q *Queue) HasWithdrawn() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.tallies.withdrawn
}

// ResolveWithdrawn says that the cursor has reached the receiver's mark, and has been saved. From
// now on the skip hash covers the withdrawn records after it too.
func (q *Queue) ResolveWithdrawn(context.Context) error {
	if err := q.dir.Messages.Sync(); err != nil {
		return err
	}
	q.committing.Lock()
	defer q.committing.Unlock()
	notes := journal.Notes{}
	t := q.tallies
	q.withdrawn().Remove(notes, 0, endless, nil)
	if err := q.dir.Parked.Apply(parked.Change{Notes: notes}); err != nil {
		return err
	}
	t.withdrawn = false
	q.setTallies(t)
	return nil
}

const endless = 1 << 63

// forget drops what is noted of the positions in [from, to), but for those in keep, which may be nil.
func (q *Queue) forget(from, to uint64, keep *positions.Bitmap) error {
	q.committing.Lock()
	defer q.committing.Unlock()
	notes := journal.Notes{}
	q.Skipped().Remove(notes, from, to, keep)
	q.withdrawn().Remove(notes, from, to, keep)
	if len(notes) == 0 {
		return nil
	}
	return q.dir.Parked.Apply(parked.Change{Notes: notes})
}
