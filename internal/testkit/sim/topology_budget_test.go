package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
)

const (
	dailyBudget = config.Budget("72KiB/day")

	// Relay lets one message pass its budget by 32 KiB. So after a filler, the rest is too small for a large message.
	fillerBytes = 36 << 10
	largeBytes  = 70 << 10
)

// addBudget gives one tier's links a budget that the seed spends. In half of the seeds it renews meanwhile.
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
		faults:        []func(){func() { s.outspend(pick(s.rand, t.hosts...)) }},
		beforeHealing: func() { s.checkBudgets(t) },
		heal:          func() { t.edit(toLink, func(d *config.Destination) { d.Budget = "" }) },
	}
}

// tiny reports whether a large message may be more than a tier's relays can store.
func (t *tier) tiny() bool { return t.maxBytes < 512*config.KiB }

// outspend sends a message that is too large for the rest of the budget and soon expires, and then a small one.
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
	s.later(3*time.Second, func() { s.checkBudgets(s.tierOf(h)) })
}

// checkBudgets makes sure that no link goes on waiting for a budget that has room for its whole backlog.
func (s *topology) checkBudgets(t *tier) {
	for _, h := range t.hosts {
		var link api.Destination
		moves := s.within(10*time.Second, func() bool {
			status, ok := s.statusOf(h)
			if !ok || h.trap.Load() != nil || s.mayRunShort(t) { // a dead letter takes a write, and room
				return true
			}
			link = status.Destinations[0]
			return !waitsNeedlessly(link)
		})
		if !moves {
			s.problem("HELD BACK", "%s has %d bytes pending: %s", h.name, link.PendingBytes, link.Cause)
		}
	}
}

func waitsNeedlessly(link api.Destination) bool {
	const perMessage = 512 // more than a message takes besides its payload
	const perBatch = 4 << 10
	needed := link.PendingBytes + link.Pending*perMessage + perBatch
	return link.Pending > link.Delayed && strings.HasPrefix(link.Cause, "The budget") && link.Budget.LeftBytes > needed
}
