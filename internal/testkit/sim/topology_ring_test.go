package sim

import (
	"context"
	"slices"
	"time"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/node"
)

// addMaxPending adds a test to a seed whose relays forward to each other in a ring. It limits the backlog of each link,
// and fills them all at once. All the messages must still be delivered.
func (s *topology) addMaxPending() *feature {
	isRing := !slices.ContainsFunc(s.tiers, func(t *tier) bool { return t.next == nil })
	if !isRing {
		return nil
	}
	limit := pick(s.rand, 40*config.KiB, 64*config.KiB)
	for _, t := range s.tiers {
		t.edit(toLink, func(d *config.Destination) { d.MaxPendingBytes = limit })
	}
	filled := false
	fillOnce := func() {
		if !filled {
			s.fillRing()
		}
		filled = true
	}
	return &feature{faults: []func(){fillOnce}}
}

// fillRing pauses every link, sends until each relay refuses, and resumes the links.
func (s *topology) fillRing() {
	s.logf("the ring fills")
	s.pauseLinks(true)
	for _, h := range s.primaries {
		for _, size := range []int{8 << 10, 1 << 10} {
			for sent := 0; sent < 10 && s.post(s.plain(h, "orders", size, "")); sent++ {
				time.Sleep(time.Millisecond)
			}
		}
	}
	s.pauseLinks(false)
}

// pauseLinks pauses or resumes every primary's link. It does nothing at a relay that is down. A link that stays paused
// for that reason is resumed when the faults end.
func (s *topology) pauseLinks(paused bool) {
	for _, h := range s.primaries {
		err := h.operate(func(ctx context.Context, n *node.Node) error { return n.SetPaused(ctx, toLink, paused) })
		h.logf("has its link paused: %t, %v", paused, err)
	}
}
