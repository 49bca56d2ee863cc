package storage

import (
	"context"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// dropCopies makes room by giving up this node's copies of forwarded messages. It does so in the oldest segment where
// that would free at least 1/t of the segment. It reports whether any copy was dropped. The caller holds d.freeing.
//
// If one destination's own bytes cause the shortage, another destination's copies are dropped only if they take more
// room than the first destination does. Otherwise one stuck destination would make all other destinations lose their
// copies.
func (d *Dir) dropCopies(ctx context.Context, short *shortage, t threshold) bool {
	ns := d.needs()
	segments := d.Messages.Segments()
	ns.withoutCopies = true
	// dropping has, for each destination or site, the positions of the forwarded messages whose copies may be dropped.
	dropping := map[string]*positions.Bitmap{}
	for name, n := range ns.by {
		queued, copies := n.backlog.Kept()
		if copies.Empty() {
			continue
		}
		isOwn := short.destination == "" || short.destination == routing.Owner(name)
		if isOwn || d.copyBytes(name, copies, segments) > d.Bill(short.destination) {
			dropping[name] = copies
			n.kept = queued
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
		if _, worth := d.assess(ctx, s, ns, t, i == len(segments)-1); !worth {
			continue
		}

		dropped := false
		for _, name := range names {
			backlog := ns.by[name].backlog
			_, before := backlog.Kept()
			if backlog.DropCopies(ctx, s.End) != nil {
				return false
			}
			if _, after := backlog.Kept(); after.Len() < before.Len() {
				dropped = true
			}
		}
		if dropped {
			return true
		}
	}
	return false
}

// copyBytes estimates how many bytes of disk a destination's copies of forwarded messages take.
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
