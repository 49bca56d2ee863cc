package forward

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// A State is what has become of a record at one destination.
type State uint8

// The states.
const (
	Queued     State = iota
	Skipped          // The record was parked, was discarded while it was queued, or was not asked for by a site.
	Duplicate        // The record is never sent. The cursor may not have passed it yet.
	Forwarded        // Another relay has the record, and has not settled it.
	Delivered        // An application has the message.
	Discarded        // The record was discarded after it was forwarded, here or at the far end.
	Superseded       // A newer message of its key has replaced the record.
)

// A View gives the states of one destination's records, as of one moment. It is for one goroutine.
type View struct {
	queue    *queue.View
	remote   []*positions.Map
	unwanted *positions.Reader
}

// Snapshot returns a view of this moment. verdicts are those at the destination if it is a sink, and else nil.
func (l *Ledger) Snapshot(verdicts *deduper.Verdicts) *View {
	l.mu.Lock()
	defer l.mu.Unlock()
	v := &View{queue: l.queue.Snapshot(verdicts), unwanted: l.unwanted.Clone().Reader()}
	for _, states := range append(l.layers(), l.ends) {
		v.remote = append(v.remote, states.Clone())
	}
	return v
}

// Queue returns the queue's part of the view.
func (v *View) Queue() *queue.View { return v.queue }

// FirstUndelivered returns a position before which no record is queued, forwarded, discarded or superseded.
func (v *View) FirstUndelivered() uint64 {
	return min(v.queue.Position(), positions.First(v.remote...))
}

// Remote returns the state that a receipt last gave a record, unless that was its delivery.
func (v *View) Remote(position uint64) (s envelope.State) {
	for _, states := range v.remote {
		s = max(s, states.At(position))
	}
	return s
}

// State returns the state of the record at a position, given the meta of an entry that routes it to the destination.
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

// Counts say what has become of a destination's messages, here and at the far end.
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

// Counts returns the destination's counts.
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
