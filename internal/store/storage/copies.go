package storage

import (
	"context"
	"time"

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
	dropping := map[string]*positions.Bitmap{} // the copies that may go, by destination or site
	for name, h := range hs.by {
		queued, copies := h.holder.Kept()
		if copies.Empty() {
			continue
		}
		isOwn := short.destination == "" || short.destination == routing.Owner(name)
		if isOwn || d.copyBytes(name, copies, segments) > d.Bill(short.destination) {
			dropping[name] = copies
			h.kept = queued
		}
	}
	for i, s := range segments {
		var names []string
		for name, copies := range dropping {
			if copies.Reader().Any(s.First, s.End) {
				names = append(names, name)
			}
		}
		if names == nil {
			continue
		}
		if _, worth := d.assess(ctx, s, hs, underPressure, i == len(segments)-1); !worth {
			continue
		}
		dropped := false
		for _, name := range names {
			holder := hs.by[name].holder
			_, before := holder.Kept()
			if holder.DropCopies(ctx, s.End) != nil {
				return false
			}
			if _, after := holder.Kept(); after.Len() < before.Len() {
				dropped = true
				d.copiesDroppedAt[routing.Owner(name)] = time.Now()
			}
		}
		if dropped {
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
			share := float64(copies.Reader().Count(s.First, s.End)) / float64(usage.Tally.Count)
			bytes += int64(share * float64(usage.Stored))
		}
	}
	return bytes
}
