package storage

import (
	"slices"

	"github.com/relay/relay/internal/store/routing"
)

// Bill returns how many bytes of disk a destination uses for its backlog, parked messages and dead letters, including
// their index. It never blocks.
//
// The backlog's bytes are an estimate. Bill assumes that the backlog compresses at the same ratio as all the
// destination's records in the same segments. Once the backlog stops moving, the ratio is measured on the waiting
// records only.
func (d *Dir) Bill(destination string) int64 {
	bytes := d.parkedBytes(destination)
	h := d.users.Load().Backlogs[destination]
	if h == nil {
		return bytes
	}
	queued, delayed := h.Queued()
	if fleet, ok := h.(Fleet); ok && fleet.Values().Weight() > queued.Weight() {
		queued = fleet.Values() // Take the larger of the two, because a value that is queued too is stored once.
	}
	if queued.Count == 0 {
		return bytes
	}
	var stored, weight, size float64
	cursor := h.SavedPosition()
	samples := d.samples.of(destination)
	for _, s := range slices.Backward(d.Messages.Segments()) {
		// Records that wait to be resent lie before the queue's cursor. So keep going to older segments until those
		// visited could hold the whole backlog.
		if s.End <= cursor && weight >= float64(queued.Weight()) {
			break
		}
		summary, _ := d.Messages.KnownSummary(s)
		usage := samples[s.Number()].correct(usageOf(destination, summary), s, summary)
		stored += float64(usage.stored)
		weight += float64(usage.weight)
		size += float64(s.Size)
	}
	backlog := float64(queued.Weight())
	if weight > 0 {
		backlog *= stored / weight
	}
	return bytes + int64(min(backlog, size)) + parkingBytes(delayed.Count)
}

// SpareBytes returns how many bytes may be added before the destinations together use half of the space that the
// directory may use. The result is negative if they already use more than half.
func (d *Dir) SpareBytes() int64 {
	whole := d.Limits().MaxBytes
	if free, ok := d.volumeRoom(); ok {
		whole = min(whole, d.size()+free)
	}
	return whole/2 - d.totalBill()
}

// AverageBytes returns the average size of the payloads in a destination's backlog, or zero if there is no backlog. It
// never blocks.
func (d *Dir) AverageBytes(destination string) uint64 {
	queue := d.users.Load().Backlogs[destination]
	if queue == nil {
		return 0
	}
	queued, _ := queue.Queued()
	return queued.Bytes / max(queued.Count, 1)
}

func (d *Dir) parkedBytes(destination string) int64 {
	return d.Parked.SizeOf(func(queue string) bool { return routing.Owner(queue) == destination })
}

// largest returns which of the given destinations uses the most disk space, and how many bytes it uses.
func (d *Dir) largest(destinations []string) (name string, bill int64) {
	for _, candidate := range destinations {
		if b := d.Bill(candidate); name == "" || b > bill {
			name = candidate
			bill = b
		}
	}
	return name, bill
}
