package main

import (
	"syscall"
	"time"
)

const (
	loneCount = 100
	loneGap   = 150 * time.Millisecond
	// settleTime is how long to wait for a new link to become idle. It is long enough for setup traffic, such as NATS's
	// first pings, to end.
	settleTime = 3 * time.Second
)

// A pair is a function that starts a sending and a receiving server, of relay or of NATS, with a proxy between them.
type pair func(*trial) sites

func relayOver(setup relaySetup) pair {
	return func(t *trial) sites { return t.startRelay(setup).sites() }
}

func natsOver(setup natsSetup) pair {
	return func(t *trial) sites { return t.startNATS(setup).sites() }
}

// quietRows returns the benchmarks that send one message at a time, with pauses between messages. They measure each
// message's bytes on the wire, and its latency.
func quietRows() []row {
	lone := func(system, workload string, start pair, l load) *measurement {
		return measure(system, workload, together, func(t *trial) figures { return start(t).lone(l) })
	}
	loneRow := func(name, title string, l load, g target) row {
		best := natsOver(natsSetup{link: &shape{}, compression: "s2_best"})
		return row{
			name,
			title,
			wireBytes,
			lone("relay", name, relayOver(relaySetup{link: &shape{}}), l),
			lone(natsBest, name, best, l),
			g,
			"",
		}
	}
	rare := func(system string, start pair) *measurement {
		return measure(system, "rare", throughout, func(t *trial) figures { return start(t).rare() })
	}
	steady := func(system string, start pair) *measurement {
		return measure(system, "far", once, func(t *trial) figures { return start(t).steady() })
	}
	var (
		noWorse    = target{most: 1, ofRatio: true}
		secure     = relayOver(relaySetup{link: &shape{}, tls: true})
		seldom     = rare("relay", secure)
		natsSeldom = rare(natsDefault, natsOver(natsSetup{link: &shape{}, tls: true}))
		redial     = measure("relay", "redial", together, func(t *trial) figures { return secure(t).redial() })
		far        = steady("relay", relayOver(relaySetup{link: longLink()}))
		natsFar    = steady(natsDefault, natsOver(natsSetup{link: longLink()}))
	)
	return []row{
		loneRow("lone", "a lone message's wire bytes, 150 ms apart", orders(0), atMost(200)),
		loneRow("lone-text", "short text", texts(0), noWorse),
		loneRow("lone-random", "256 random bytes", noises(0), noWorse),
		loneRow("lone-4k", "4 KiB JSON", documents(0), noWorse),
		{"rare", "ten minutes apart, TLS", wireBytes, seldom, natsSeldom, atMost(1500), ""},
		{"redial", "after a dropped connection, TLS", wireBytes, redial, nil, target{}, ""},
		{"far-p50", "20 a second, 600 ms round trip: median", latencyP50, far, natsFar, target{}, ""},
		{"far-p95", "95th percentile", latencyP95, far, natsFar, atMost(315), ""},
	}
}

func writeRows() []row {
	disk := measure("relay", "writes", once, loneWrites)
	return []row{
		{"syncs-primary", "a lone message's syncs: primary", senderSyncs, disk, nil, atMost(1), ""},
		{"syncs-secondary", "secondary", receiverSyncs, disk, nil, atMost(2), ""},
		{"writes-primary", "its bytes written: primary", senderWrites, disk, nil, target{}, ""},
		{"writes-secondary", "secondary", receiverWrites, disk, nil, target{}, ""},
		{"writes-device", "both, as the disk counts", deviceWrites, disk, nil, target{}, ""},
	}
}

// settle sends one message to the receiver, and then waits until the link is idle.
func (r *route) settle() {
	r.warm()
	r.t.sleep(r.t.shorten(settleTime))
}

// trickle sends a load's messages one at a time, with the given gap between them. It calls the given function just
// before each message.
func (r *route) trickle(l load, gap time.Duration, sending func()) {
	l = r.expect(l)
	sends := make([]func(), l.n)
	for i := range sends {
		sends[i] = r.system.prepare(l.part(i, 1), singly(1))
	}
	start := time.Now()
	for i, send := range sends {
		sending()
		send()
		r.t.sleep(time.Until(start.Add(time.Duration(i+1) * gap)))
	}
	r.await()
}

// carriedDuring calls a function that sends n messages. It returns the bytes per message that crossed the link, in both
// directions.
func (s sites) carriedDuring(n int, work func()) figures {
	before := s.link.Carried()
	work()
	found := figures{wireBytes: float64(s.link.Carried()-before) / float64(n)}
	s.verify()
	return found
}

func (s sites) lone(l load) figures {
	s.settle()
	l.n = s.t.count(loneCount)
	return s.carriedDuring(l.n, func() { s.trickle(l, loneGap, func() {}) })
}

// rare measures the cost of rare messages. It counts the bytes that cross the link during ten idle minutes, and for one
// message that is sent after them.
func (s sites) rare() figures {
	s.settle()
	return s.carriedDuring(1, func() {
		s.t.sleep(s.t.shorten(10*time.Minute - 2*settleTime))
		s.settle()
	})
}

// redial counts the bytes that one message costs after the connection was closed, for example by a proxy's idle
// timeout.
func (s sites) redial() figures {
	s.settle()
	s.link.cut()
	s.link.heal()
	return s.carriedDuring(1, func() {
		s.t.sleep(s.t.shorten(settleTime))
		s.settle()
	})
}

// steady sends 20 messages a second. It times each message from its producer until it can be read at the receiving
// server.
func (s sites) steady() figures {
	s.settle()
	n := s.t.count(200)
	var sent []time.Time
	arrivals := s.arrivals(n)
	s.trickle(orders(n), time.Second/20, func() { sent = append(sent, time.Now()) })
	times := make([]float64, n)
	for i := range times {
		times[i] = s.t.next(arrivals).Sub(sent[i]).Seconds() * 1000
	}
	s.verify()
	return percentiles(times)
}

// loneWrites measures each node's syncs and written bytes per message, when messages are sent one at a time with pauses
// between them.
func loneWrites(t *trial) figures {
	t.traceSyncs = true
	p := t.startRelay(relaySetup{})
	p.route.settle()
	syscall.Sync() // flush the writes of earlier runs, so that they are not counted
	spent := func() figures {
		return figures{
			senderSyncs:    p.primary.syncs(),
			receiverSyncs:  p.secondary.syncs(),
			senderWrites:   p.primary.writtenBytes(),
			receiverWrites: p.secondary.writtenBytes(),
			deviceWrites:   t.deviceBytes(),
		}
	}
	n := t.count(loneCount)
	before := spent()
	p.route.trickle(orders(n), loneGap, func() {})
	found := spent()
	for f := range found {
		found[f] = (found[f] - before[f]) / float64(n)
	}
	p.route.verify()
	return found
}
