package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/internal/config"
)

const (
	dailyBudget = config.Budget("72KiB/day")

	// These are the sizes of two test messages. Relay lets one message exceed a link's budget by 32 KiB. Once the first
	// message has used part of the budget, the rest is too small for the second.
	fillerBytes = 36 << 10
	largeBytes  = 70 << 10
)

// addBudget gives one tier's links a daily budget of bytes, which the simulation uses up. In half of the seeds, a new
// day begins meanwhile.
func (s *topology) addBudget() *feature {
	t := s.anyTier(func(t *tier) bool { return t.next != nil && t.produces })
	if t == nil {
		return nil
	}
	t.edit(toLink, func(d *config.Destination) { d.Budget = dailyBudget })
	if s.chance(2) {
		s.clockAhead = day - s.upTo(time.Minute)
	}
	return &feature{
		faults: []func(){func() { s.outspend(pick(s.rand, t.hosts...)) }},
		heal:   func() { t.edit(toLink, func(d *config.Destination) { d.Budget = "" }) },
	}
}

// tiny reports whether a tier's relays have so little storage that a large test message may not fit.
func (t *tier) tiny() bool { return t.maxBytes < 512*config.KiB }

// outspend sends a message that is too large for the rest of a link's budget and soon expires, and then a small
// message.
func (s *topology) outspend(h *host) {
	if s.outspent || slices.ContainsFunc(s.tiers, (*tier).tiny) {
		return
	}
	s.outspent = true
	s.offer(s.plain(h, "orders", fillerBytes, ""))
	large := s.plain(h, "orders", largeBytes, "")
	s.model.update([]*message{large}, func(m *message) { m.ExpiresIn = "2s" })
	s.offer(large)
	s.offer(s.plain(h, "orders", 1, ""))
	time.Sleep(2 * time.Second)
	s.checkNotHeldBack(h, large)
}

// checkNotHeldBack makes sure that a link does not go on waiting for a budget for a message that has expired.
func (s *topology) checkNotHeldBack(h *host, expired *message) {
	// Skip the check if the disk may fail or be full, because making the expired message a dead letter needs a write.
	if h.trap.Load() != nil || s.mayRunShort(s.tierOf(h)) {
		return
	}
	var cause string
	moves := s.within(10*time.Second, func() bool {
		status, ok := s.statusOf(h)
		if !ok {
			return true
		}
		cause = status.Destinations[0].Cause
		return !strings.Contains(cause, "the next message takes 70 KiB") // the size of the large test message
	})
	if !moves {
		s.problem("HELD BACK", "%s has expired, and %s says: %s", expired.ID, h.name, cause)
	}
}
