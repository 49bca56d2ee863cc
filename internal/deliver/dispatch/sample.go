package dispatch

import (
	"time"

	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/parked"
)

// Bounds on one sample of the backlog beyond the window.
const (
	sampleRecords = 256 << 10 // to read for it
	sampleRead    = 1 << 30   // and their bytes

	sampleNewest = 256
	sampleSpread = 64
	sampleBytes  = 4 << 20 // for each of those two
)

// sampling is when the window last got a sample.
type sampling struct {
	round  *round    // that it was for
	nextAt time.Time // the earliest time for another while calls are slow
}

// hidden reports whether there are records that the window has no room for.
func (d *Dispatcher) hidden() bool { return d.unread > 0 && !d.hasRoom(fromQueue) }

// stalled reports whether slots have stood free for a while, since all in the window waits for leases that are out.
func (d *Dispatcher) stalled(now time.Time) bool {
	return d.Leased() > 0 && d.Leased() < d.allowed && d.Runnable() == 0 && now.Sub(d.leasedAt) >= slowCall
}

// needsSample reports whether the present round waits for a sample.
func (d *Dispatcher) needsSample() bool {
	return d.round != nil && d.sampling.round != d.round && d.unread > 0 &&
		d.cause != nil && aboutOneMessage(d.cause) && d.settings.Policy.Enabled && !d.keepsOrder()
}

// WantsSample reports whether the driver must call AddSample, and whether that is worth reading for.
func (d *Dispatcher) WantsSample(now time.Time) (wants, read bool) {
	stuck := (d.slow(now) || d.stalled(now)) && d.settings.Slots > 1 && d.hidden()
	wants = d.needsSample() || (stuck && !now.Before(d.sampling.nextAt))
	return wants, wants && d.hidden()
}

// AddSample replaces the untried samples with some items from beyond the window, in the queue's
// order, which took a time to find. blocked says for each whether its key has a parked message.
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
