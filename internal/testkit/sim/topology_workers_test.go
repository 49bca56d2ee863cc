package sim

import (
	"slices"
	"time"
)

// addDyingWorkers adds faults to the seed: messages that crash an inbox's workers, and restarts of the inbox while
// workers hold leases.
func (s *topology) addDyingWorkers() *feature {
	t := s.anyTier(func(t *tier) bool {
		return slices.Contains(t.sinks, toWebhook) && t.renamed == nil && t.shops == nil
	})
	if t == nil {
		return nil
	}
	t.inbox = true
	s.crew.vulnerable.Store(true)
	restartUnderLease := func() {
		s.offer(s.probeMessage(s.anySenderTo(t), slow))
		h := pick(s.rand, t.running()...)
		downtime := s.upTo(2 * time.Second)
		s.later(s.upTo(slowCall), func() { h.restart(downtime) })
	}
	return &feature{
		faults: []func(){func() { s.offer(s.deadlyRequest(t)...) }, restartUnderLease},
		heal:   func() { s.crew.vulnerable.Store(false) },
		probe: func() {
			s.probeDeadlyMessage(t)
			s.probeRestartUnderLease(t)
		},
	}
}

// deadlyRequest returns four messages with no key, of which the first crashes the inbox worker that fetches it.
func (s *topology) deadlyRequest(t *tier) []*message {
	h := s.anySenderTo(t)
	return []*message{s.probeMessage(h, deadly), s.probeMessage(h, ""), s.probeMessage(h, ""), s.probeMessage(h, "")}
}

// probeDeadlyMessage checks that a message that crashes inbox workers makes the other messages of its fetch fail only
// once.
func (s *topology) probeDeadlyMessage(t *tier) {
	s.crew.vulnerable.Store(true)
	defer s.crew.vulnerable.Store(false)
	request := s.deadlyRequest(t)
	s.send(request...)
	for _, m := range request[1:] {
		arrived := s.within(time.Minute, func() bool { return s.arrivedEverywhere(m) })
		if deaths := s.crew.deathsWith(m.ID); !arrived || deaths > 1 {
			s.problem("POISONED", "%s was in %d batches with %s; it arrived: %t", m.ID, deaths, request[0].ID, arrived)
		}
	}
}

// probeRestartUnderLease demands that no second worker gets a message whose lease outlasts a clean stop.
func (s *topology) probeRestartUnderLease(t *tier) {
	// Skip the check: another relay may take the outbox table over, and has leases of its own.
	if t.readsTable && len(t.hosts) > 1 {
		return
	}
	s.drain(time.Second)
	m := s.probeMessage(s.anySenderTo(t), slow)
	runs := func() []arrival {
		return slices.DeleteFunc(s.received(app{t, toWebhook})[0], func(got arrival) bool { return got.ID != m.ID })
	}
	s.send(m)
	if !s.within(time.Minute, func() bool { return len(runs()) > 0 }) {
		s.problem("STARVED", "no worker gets %s", m.ID)
		return
	}
	leaseEnd := runs()[0].at + slowCall + workerLease
	time.Sleep(250 * time.Millisecond) // wait for the worker to extend its lease
	for _, h := range t.running() {
		h.restart(0)
	}

	// A lease's time also passes while the node is stopped, and syncs that stall may keep it down for that long.
	// Even then, no second worker may get the message before the lease's end.
	time.Sleep(leaseEnd - 250*time.Millisecond - s.now())
	backInTime := !slices.ContainsFunc(t.running(), func(h *host) bool {
		h.noteCopies()
		hasLease := !h.hasSiblings || len(m.copiesAt([]*host{h})) > 0
		return hasLease && h.serving() == nil
	})
	s.drain(slowCall)
	if all := runs(); len(all) > 1 && (backInTime || all[1].at < leaseEnd) {
		s.problem("LEASED TWICE", "%d workers got %s, around a clean stop", len(all), m.ID)
	}
}
