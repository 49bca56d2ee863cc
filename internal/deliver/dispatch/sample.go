package dispatch

import (
	"time"

	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/parked"
)

// These constants limit one sample: a few messages that are picked from the part of the backlog that does not fit in
// memory.
const (
	sampleRecords = 256 << 10 // the most records to read for one sample
	sampleRead    = 1 << 30   // the most bytes to read for one sample

	sampleNewest = 256
	sampleSpread = 64
	sampleBytes  = 4 << 20 // the most bytes of a sample's newest messages, and also of its evenly spread messages
)

// sampling says when the dispatcher next needs a few messages from the part of the backlog that does not fit in memory.
type sampling struct {
	round  *round    // the round of test calls that the last sample was taken for
	nextAt time.Time // the earliest time for the next sample that is taken because calls are slow
}

// hidden reports whether the queue has unread records that the dispatcher has no room for in memory.
func (d *Dispatcher) hidden() bool { return d.unread > 0 && !d.hasRoom(fromQueue) }

// stalled reports whether no lease has begun for a while, although more leases are allowed. That happens when every
// message in memory waits for an earlier message of its key that is still leased.
func (d *Dispatcher) stalled(now time.Time) bool {
	return d.Leased() > 0 && d.Leased() < d.allowed && d.Runnable() == 0 && now.Sub(d.leasedAt) >= slowCall
}

// needsSample reports whether the test calls to a failing destination must wait for a few messages from the part of the
// backlog that does not fit in memory.
func (d *Dispatcher) needsSample() bool {
	return d.round != nil && d.sampling.round != d.round && d.unread > 0 &&
		d.cause != nil && aboutOneMessage(d.cause) && d.settings.Policy.Enabled && !d.keepsOrder()
}

// WantsSample reports whether the dispatcher needs a few messages from further on in the backlog, which the caller must
// give it with AddSample. If read is false, the caller need not read any, because the ordinary reads still have room.
func (d *Dispatcher) WantsSample(now time.Time) (wants, read bool) {
	stuck := (d.slow(now) || d.stalled(now)) && d.settings.Slots > 1 && d.hidden()
	wants = d.needsSample() || (stuck && !now.Before(d.sampling.nextAt))
	return wants, wants && d.hidden()
}

// AddSample replaces the previously sampled messages that still wait for a lease. items are the new sample from the
// unread backlog, in the queue's order, and took is how long it took to find them. blocked says for each item whether
// its key has a parked message.
func (d *Dispatcher) AddSample(items []queue.Item, blocked []bool, took time.Duration, now time.Time) {
	d.sampling = sampling{d.round, now.Add(max(time.Second, 4*took))}
	for _, m := range d.unscheduleAll(func(m *Message) bool { return m.source == fromSample }) {
		d.drop(m)
		d.nextOfKey(m, false)
	}
	for i := range items {
		item := &items[i]
		position := item.At.Position
		k := parked.Key{Origin: item.Origin, Key: item.Key}
		if position >= d.read.Position && d.sampled[position] == nil && !d.progress.Finished(position) &&
			(item.Key == "" || (!blocked[i] && !d.busy(k))) {
			m := d.admit(&parked.Message{}, item, fromSample)
			m.Content = cloneContent(m.Content)
			d.sampled[position] = m
			d.enqueue(m, false)
		}
	}
}
