package operate

import (
	"context"
	"iter"
	"math"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
)

// maxDroppedBytes limits the payload bytes that one call to DropOldest drops. The destination starts no send during the
// call, so a much lower limit after a reload is reached in several calls.
const maxDroppedBytes = 64 << 20

// An Excess describes a backlog that has to shrink.
type Excess struct {
	Destination   string
	Pending, Dead uint64 // the payload bytes that the destination has
	Limit         uint64 // the payload bytes that it may have
	// Slack is how far below the limit the backlog may be taken, so that the next message does not need another drop.
	Slack uint64
	// Count is the least number of messages to drop, whatever their size. It is set when the storage is short of room.
	Count uint64
	// NoneExpired is set if no dead letter has the reason api.Expired. That saves reading the dead letters.
	NoneExpired bool
}

// Dropped is the result of DropOldest.
type Dropped struct {
	Count       int    // how many messages were dropped; a broadcast counts once for each site
	Bytes       uint64 // the payload bytes of those messages; a broadcast counts once
	UnderWay    uint64 // the payload bytes of the messages that were spared because they are being sent
	More        bool   // set if the backlog is still too large, and another call would drop more
	NoneExpired bool   // set if no dead letter with the reason api.Expired is left
}

// UnderWay says which of a queue's messages are being sent, or are leased to a worker.
type UnderWay struct {
	Before    uint64          // every queued record before this position
	Positions map[uint64]bool // further queued records
	Parked    map[uint64]bool // parked messages, by parked.Message.Ref
}

// DropOldest discards a destination's oldest messages until its backlog is within the limit, and counts them as
// dropped. It takes them in this order:
//
//  1. Dead letters that have expired.
//  2. Other dead letters, as far as they take more than half of the limit. They wait for a person, so they are kept
//     longer than pending messages. But they must not take all the room from new messages.
//  3. Pending messages, whether they are queued or parked.
//
// It spares a message that is under way, which would otherwise be delivered and count as dropped too. It also spares
// the newest message, even if that alone is over the limit. Nothing else may change the destination's queues meanwhile.
func (o *Operator) DropOldest(ctx context.Context, s *Snapshot, excess Excess) (Dropped, error) {
	d := &dropping{Excess: excess, withdrawals: o.withdrawals(s, fate{})}
	err := d.run(ctx)
	d.result.Count = d.committed
	d.result.More = d.result.Bytes >= maxDroppedBytes
	return d.result, err
}

// A dropping is one call to DropOldest. The fields of its Excess count down as messages are dropped or spared.
type dropping struct {
	Excess
	*withdrawals
	result Dropped
}

func (d *dropping) run(ctx context.Context) error {
	d.result.NoneExpired = d.NoneExpired
	if !d.NoneExpired {
		isExpired := func(m *parked.Message) bool { return m.Reason == api.Expired }
		all, err := d.dropDead(ctx, isExpired, func() bool { return true })
		if err != nil {
			return err
		}
		d.result.NoneExpired = all
	}

	overHalf := func() bool { return d.Dead > d.Limit/2 || (d.Count > 0 && d.Dead > d.Pending) }
	if _, err := d.dropDead(ctx, func(*parked.Message) bool { return true }, overHalf); err != nil {
		return err
	}
	if err := d.dropPending(ctx); err != nil {
		return err
	}
	return d.commitAll(ctx)
}

// wants reports whether the next message, whose payload has the given size, should be dropped.
func (d *dropping) wants(size int) bool {
	backlog := d.Pending + d.Dead
	withinSlack := backlog >= d.Limit-d.Slack+uint64(size)
	return d.result.Bytes < maxDroppedBytes && (d.Count > 0 || backlog > d.Limit || withinSlack)
}

// take subtracts a message from the bytes of its kind, which is d.Pending or d.Dead, and from what is left to drop.
func (d *dropping) take(bytes *uint64, size int, underWay bool) {
	*bytes -= min(*bytes, uint64(size))
	if underWay {
		d.result.UnderWay += uint64(size)
		return
	}
	d.result.Bytes += uint64(size)
	d.Count -= min(d.Count, 1)
}

// scanParked yields the destination's dead letters if dead is set, and otherwise its other parked messages. The oldest
// comes first.
func (d *dropping) scanParked(ctx context.Context, dead bool) iter.Seq2[parked.Message, error] {
	return d.operator.queues.Scan(ctx, parked.Cursor{}, func(name string, state parked.State) bool {
		return routing.Owner(name) == d.Destination && (state == parked.Dead) == dead
	})
}

// dropDead drops the oldest dead letters that pick accepts, for as long as the backlog is too large and goOn returns
// true. It reports whether it has dropped all such letters.
func (d *dropping) dropDead(ctx context.Context, pick func(*parked.Message) bool, goOn func() bool) (bool, error) {
	if !goOn() {
		return false, nil
	}
	for m, err := range d.scanParked(ctx, true) {
		if err != nil {
			return false, err
		}
		if !pick(&m) {
			continue
		}
		if !goOn() || !d.wants(len(m.Data)) {
			return false, d.commitAll(ctx)
		}
		d.take(&d.Dead, len(m.Data), false)
		if err := d.dropParked(ctx, m); err != nil {
			return false, err
		}
	}
	return true, d.commitAll(ctx)
}

func (d *dropping) dropParked(ctx context.Context, m parked.Message) error {
	// Copy the message. Otherwise it would keep its whole block of parked messages in memory.
	m.Envelope = m.Clone()
	w := d.at(m.Destination)
	w.remove(&m, d.operator.ledgers.SinkTo(m.Destination))
	w.change.CountDropped()
	return d.grew(ctx, m.Destination, parked.IndexBytes+len(m.Data))
}

// wantsPending is like wants, for a pending message. It is false for the last message that has a payload.
func (d *dropping) wantsPending(size int) bool {
	isLast := size > 0 && uint64(size) >= d.Pending
	return d.wants(size) && !isLast
}

// dropPending drops the oldest pending messages. The queued and the parked messages are each in order, and it merges
// the two lists.
func (d *dropping) dropPending(ctx context.Context) error {
	if !d.wants(0) {
		return nil
	}
	next, stop := iter.Pull2(d.scanParked(ctx, false))
	defer stop()
	older := parkedMessages{next: next}
	older.advance()

	sel := selector{Filter: api.Filter{Destination: d.Destination, State: api.Pending}}
	// A broadcast has a row for each site that waits for it, but its bytes count only once.
	counted := uint64(math.MaxUint64)
	for r, err := range d.operator.rows(ctx, d.snapshot, &sel) {
		if err != nil {
			return err
		}
		underWay := r.position < r.at.UnderWay.Before || r.at.UnderWay.Positions[r.position]
		if r.position != counted {
			goOn, err := d.dropParkedBefore(ctx, &older, r.ref.home)
			if err != nil || !goOn || !d.wantsPending(len(r.Data)) {
				return err
			}
			counted = r.position
			d.take(&d.Pending, len(r.Data), underWay)
		}
		if underWay {
			continue
		}
		d.at(r.ref.destination).change.CountDropped()
		if err := d.addRecord(ctx, r); err != nil {
			return err
		}
	}
	_, err := d.dropParkedBefore(ctx, &older, routing.MaxLocation)
	return err
}

// parkedMessages is a scan of parked messages whose first message can be looked at before it is taken.
type parkedMessages struct {
	next func() (parked.Message, error, bool)

	first parked.Message
	err   error
	any   bool // set unless the scan has ended
}

func (p *parkedMessages) advance() { p.first, p.err, p.any = p.next() }

// dropParkedBefore drops the parked messages that were first stored before home. It returns false if it has stopped
// early, because enough is dropped.
func (d *dropping) dropParkedBefore(ctx context.Context, from *parkedMessages, home routing.Location) (bool, error) {
	for ; from.any && from.err == nil && from.first.Home < home; from.advance() {
		m := &from.first
		if !d.wantsPending(len(m.Data)) {
			return false, nil
		}
		at := d.snapshot.find(m.Destination)
		underWay := at != nil && at.UnderWay.Parked[m.Ref]
		d.take(&d.Pending, len(m.Data), underWay)
		if underWay {
			continue
		}
		if err := d.dropParked(ctx, *m); err != nil {
			return false, err
		}
	}
	return true, from.err
}
