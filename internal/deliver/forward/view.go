package forward

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// A State says what has happened to a record at one destination.
type State uint8

// These are the states that a record can have at a destination.
const (
	Queued     State = iota
	Skipped          // The record was parked, dropped, discarded while it was queued, or not asked for by a site.
	Duplicate        // Dedupe found the record to be a duplicate, so it is never sent. It may lie after the cursor.
	Forwarded        // Another relay has the record, and has not settled it.
	Delivered        // An application has the message.
	Discarded        // The record was forwarded, and then discarded by this node or by a later relay.
	Superseded       // A newer message of its key has replaced the record.
)

// A View gives the states of one destination's records, as they were at one moment. Only one goroutine may use it.
type View struct {
	queue    *queue.View
	remote   []*positions.Map
	unwanted *positions.Reader
}

// Snapshot returns a view of the records' current states. If the destination is a sink, verdicts are dedupe's decisions
// for that sink. Otherwise pass nil.
func (l *Ledger) Snapshot(verdicts *deduper.Verdicts) *View {
	l.mu.Lock()
	defer l.mu.Unlock()
	v := &View{queue: l.queue.Snapshot(verdicts), unwanted: l.unwanted.Clone().Reader()}
	for _, states := range append(l.layers(), l.ends) {
		v.remote = append(v.remote, states.Clone())
	}
	return v
}

// Queue returns the view of the ledger's queue alone. That view does not know what happened to forwarded records.
func (v *View) Queue() *queue.View { return v.queue }

// FirstUndelivered returns a position before which no record is queued, forwarded, discarded or superseded.
func (v *View) FirstUndelivered() uint64 {
	return min(v.queue.Position(), positions.First(v.remote...))
}

// Remote returns the last known state of a forwarded record at its receiver. It returns envelope.Unsaid if the record
// was delivered, or was never forwarded.
func (v *View) Remote(position uint64) (s envelope.State) {
	for _, states := range v.remote {
		s = max(s, states.At(position))
	}
	return s
}

// State returns the state of the record at a position, which must be routed to the destination. meta is the metadata of
// the journal entry that holds the record.
func (v *View) State(position uint64, meta routing.Meta) State {
	switch remote := v.Remote(position); {
	case remote == envelope.Superseded:
		return Superseded
	case remote.Settled():
		return Discarded
	case remote != envelope.Unsaid:
		return Forwarded
	case v.unwanted.Has(position):
		return Skipped
	}
	switch v.queue.State(position, meta) {
	case queue.Skipped:
		return Skipped
	case queue.Duplicate:
		return Duplicate
	case queue.Finished:
		return Delivered
	default:
		return Queued
	}
}

// Left reports whether a record was taken out of the queue, to be parked or discarded. A broadcast that a site does not
// want was never in that site's queue.
func (v *View) Left(position uint64, meta routing.Meta) bool {
	return v.State(position, meta) == Skipped && !v.unwanted.Has(position)
}

// Counts say what has happened to a destination's messages, on this node and on the relays that they were forwarded to.
type Counts struct {
	queue.Counts
	Forwarded     uint64 // the messages that another relay has, and has not settled
	RemoteDead    uint64 // the forwarded messages that are dead letters at the far end
	RemoteDelayed uint64 // the forwarded messages that wait for their delay at the far end
}

// Add adds another destination's counts.
func (c *Counts) Add(other *Counts) {
	c.Counts.Add(&other.Counts)
	c.Forwarded += other.Forwarded
	c.RemoteDead += other.RemoteDead
	c.RemoteDelayed += other.RemoteDelayed
}

// Undelivered returns how many messages are pending or forwarded.
func (c *Counts) Undelivered() uint64 { return c.Pending().Count + c.Forwarded }

// Counts returns how many of the destination's messages are pending, forwarded, delivered and so on.
func (l *Ledger) Counts() Counts {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := Counts{Counts: l.queue.Counts(), Forwarded: l.count(nil)}
	c.Delivered += l.totals.Delivered
	c.Superseded += l.totals.Superseded
	c.RemoteDelayed = l.count(func(s envelope.State) bool { return s == envelope.Delayed })
	c.RemoteDead = l.count(func(s envelope.State) bool {
		_, dead := s.Dead()
		return dead
	})
	return c
}
