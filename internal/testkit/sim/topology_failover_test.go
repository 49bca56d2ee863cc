package sim

import (
	"net/http"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/testkit/memfs"
)

// secondAddressIP is the address of a proxy, through which one relay can be reached a second way.
const secondAddressIP = "127.0.4.1"

// hasFixedSender reports whether a test can choose which of a tier's relays sends a message.
func (t *tier) hasFixedSender() bool { return t.produces && (!t.readsTable || len(t.hosts) == 1) }

// addPreferFirst makes a tier's links prefer the first relay in their list of addresses. At times that relay passes its
// health check, but refuses batches.
func (s *topology) addPreferFirst() *feature {
	t := s.anyTier(func(t *tier) bool {
		return t.hasFixedSender() && t.next != nil && len(t.next.hosts) > 1 && !t.next.balanced
	})
	if t == nil {
		return nil
	}
	t.edit(toLink, func(d *config.Destination) { d.PreferFirst = true })
	toFirst := route{t.hosts[0].ip, t.next.hosts[0].ip}
	status := pick(s.rand, http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable)
	s.middlebox.set(answering(status, ""))
	return &feature{
		faults: []func(){func() { s.impair(toFirst, intercepted) }},
		probe:  func() { s.probePreferFirst(t, toFirst) },
	}
}

// probePreferFirst checks that a sender leaves its preferred relay while that relay refuses batches, and returns once
// it takes them again.
func (s *topology) probePreferFirst(t *tier, toFirst route) {
	if len(t.next.running()) < len(t.next.hosts) {
		return
	}
	sender := t.hosts[0]
	s.setImpairment(toFirst, intercepted)
	m := s.probeMessage(sender, "")
	s.send(m)
	if !s.within(2*time.Minute, func() bool { return s.arrivedEverywhere(m) }) {
		s.problem("NO FAILOVER", "%s keeps %s while its first relay refuses batches", sender.name, m.ID)
	}
	s.setImpairment(toFirst, unimpaired)

	first := t.next.hosts[0]
	before := first.mustStatus().Accepted
	returned := s.within(10*time.Minute, func() bool {
		s.send(s.probeMessage(sender, ""))
		time.Sleep(5 * time.Second)
		return first.mustStatus().Accepted > before
	})
	if !returned {
		s.problem("NO RETURN", "%s does not go back to %s", sender.name, first.name)
	}
}

// addSecondAddress lets a tier reach one relay at two addresses, as a ship does over Wi-Fi and a satellite.
func (s *topology) addSecondAddress() *feature {
	t := s.anyTier(func(t *tier) bool {
		return t.hasFixedSender() && t.office == nil && t.next != nil && len(t.next.hosts) == 1
	})
	if t == nil {
		return nil
	}
	t.next.twoAddresses = true
	preferFirst := s.chance(2)
	t.edit(toLink, func(d *config.Destination) {
		d.PreferFirst = preferFirst
		d.ResendAfter = 10 * time.Minute
	})
	receiver := t.next.hosts[0]
	routes := []route{{t.hosts[0].ip, receiver.ip}, {t.hosts[0].ip, secondAddressIP}}
	breakOne := func() { s.impair(pick(s.rand, routes...), pick(s.rand, refused, s.anyImpairment())) }
	wipeAndSwitch := func() {
		breakOne()
		s.strike(receiver, s.losing(receiver, wiped, memfs.New(), isSettled))
	}
	return &feature{
		faults: []func(){breakOne, wipeAndSwitch},
		probe:  func() { s.probeWipeBehindTwoAddresses(t.hosts[0], receiver, routes) },
	}
}

// probeWipeBehindTwoAddresses wipes a relay that took a message at one address, and that comes back at the other.
// Once both addresses answer, the resend must not wait for resend_after.
func (s *topology) probeWipeBehindTwoAddresses(sender, receiver *host, routes []route) {
	routes = slices.Clone(routes)
	if s.chance(2) {
		slices.Reverse(routes)
	}
	require.NoError(s.t, receiver.setPaused(true))
	s.setImpairment(routes[0], refused)
	m := s.probeMessage(sender, "")
	s.send(m)
	if !s.within(2*time.Minute, func() bool { return sender.sentAll() == nil }) {
		s.problem("NO FAILOVER", "%s does not send %s to its other address", sender.name, m.ID)
	}

	s.setImpairment(routes[0], unimpaired)
	s.setImpairment(routes[1], refused)
	receiver.crash(s.losing(receiver, wiped, memfs.New(), isSettled), 0)
	s.send(s.probeMessage(sender, ""))
	time.Sleep(5 * time.Second)
	s.setImpairment(routes[1], unimpaired)
	if !s.within(3*time.Minute, func() bool { return s.arrivedEverywhere(m) }) {
		s.problem("LATE RESEND", "%s takes the wiped %s for a sibling, and keeps %s", sender.name, receiver.name, m.ID)
	}
}
