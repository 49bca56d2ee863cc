package storage

import (
	"context"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// dropCopies drops the oldest copies of forwarded messages that make some room, and reports
// whether any did. The caller holds d.freeing.
//
// If one destination's own bytes are the cause, another's copies stay unless they take more room than
// those. Otherwise a destination that is stuck would leave all the others with one copy.
func (d *Dir) dropCopies(ctx context.Context, short *shortage) bool {
	hs := d.holds()
	segments := d.Messages.Segments()
	hs.withoutCopies = true
	dropping := map[Holder]*positions.Bitmap{}
	for name, h := range hs.by {
		queued, copies := h.holder.Kept()
		if !copies.Empty() &&
			(short.destination == "" || short.destination == routing.Owner(name) || d.copyBytes(name, copies, segments) > d.Bill(short.destination)) {
			dropping[h.holder] = copies
			h.kept = queued
		}
	}
	for i, s := range segments {
		var holders []Holder
		for h, copies := range dropping {
			if copies.Reader().Any(s.First, s.End) {
				holders = append(holders, h)
			}
		}
		if holders == nil {
			continue
		}
		if _, worth := d.assess(ctx, s, hs, underPressure, i == len(segments)-1); !worth {
			continue
		}
		for _, h := range holders {
			_, before := h.Kept()
			if h.DropCopies(ctx, s.End) != nil {
				return false
			}
			if _, after := h.Kept(); after.Len() < before.Len() {
				dropping = nil
			}
		}
		if dropping == nil {
			return true
		}
	}
	return false
}

// copyBytes estimates the room that a destination's copies take.
func (d *Dir) copyBytes(destination string, copies *positions.Bitmap, segments []journal.Segment) (bytes int64) {
	for _, s := range segments {
		summary, _ := d.Messages.KnownSummary(s)
		if usage := summary.Routes[destination]; usage.Tally.Count > 0 {
			bytes += int64(
				float64(usage.Stored) * float64(copies.Reader().Count(s.First, s.End)) / float64(usage.Tally.Count),
			)
		}
	}
	return bytes
}
