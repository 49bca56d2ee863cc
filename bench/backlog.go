package main

import (
	"time"

	"github.com/relay/relay/internal/api"
)

// sites is a sending server and a receiving server, both relay or both NATS, with a proxy as the link between them. The
// benchmarks that build up a backlog use this type.
type sites struct {
	*route
	link          *proxy
	sender        *process
	senderDir     string
	pause, resume func() // these functions stop and restart delivery, without cutting the link
	arrivals      func(n int) <-chan time.Time
}

// queue sends n sample messages (see orders) while the sender cannot forward them. It returns the sender's bytes on
// disk per message, and the sender's peak memory in MiB.
func (s sites) queue(n int) (disk, peak float64) {
	style := batches()
	style.streamed = true
	empty := s.t.dirBytes(s.senderDir)
	s.send(orders(n), style)
	return float64(s.t.dirBytes(s.senderDir)-empty) / float64(n), s.sender.peakMiB()
}

// drain builds a backlog of n messages at the sender, and measures how long the backlog takes to cross the link.
func (s sites) drain(n int) figures {
	s.pause()
	disk, peak := s.queue(n)
	before := s.link.Carried()
	returned := s.link.Returned()
	start := s.resume
	if s.link.shape.Delay > 0 {
		// Start timing only when the first messages leave the sender. NATS needs several round trips before it starts
		// to copy a stream, and that time should not count.
		const handshake = 4 << 10
		s.resume()
		s.t.until(func() bool { return s.link.Carried() > before+handshake || s.system.arrived() > 0 })
		start = func() {}
	}
	found := s.time(n, start)
	found[wireBytes] = float64(s.link.Carried()-before) / float64(n)
	found[returnedBytes] = float64(s.link.Returned()-returned) / float64(n)
	found[diskBytes] = disk
	found[queuedPeak] = peak
	found[senderPeak] = s.sender.peakMiB()
	s.verify()
	return found
}

// outage cuts the link for a minute. It measures the time from the link's return until the first message arrives.
func (s sites) outage() figures {
	s.warm()
	s.link.cut()
	s.queue(s.t.count(1000))
	s.t.sleep(s.t.shorten(time.Minute))
	before := s.system.arrived()
	seconds := s.t.clock(func() {
		s.link.heal()
		s.t.until(func() bool { return s.system.arrived() > before })
	})
	s.await()
	s.verify()
	return figures{duration: seconds}
}

// longOutage queues n messages while the link is cut, and times a status call and a search on the primary. It then
// kills and restarts the primary, and restores the link. The secondary's sink stays paused until the primary has
// forwarded every message. That measures the primary's memory while none of the n messages is settled.
func (p *relayPair) longOutage(n int) figures {
	r := p.route
	found := figures{}
	p.link.cut()
	found[diskBytes], found[queuedPeak] = p.sites().queue(n)
	found[statusTime] = typicalMillis(21, func() { p.primary.status() })
	// Time only one search, because later searches would benefit from caches.
	found[findTime] = typicalMillis(1, p.findNewest)
	peak := p.primary.peakMiB()

	p.primary.kill()
	start := time.Now()
	p.primary.launch()
	r.send(orders(1), singly(1))
	found[restartTime] = time.Since(start).Seconds()

	p.secondary.setPaused(true)
	p.link.heal()
	p.t.until(func() bool { return p.primary.status().Destinations[0].Pending == 0 })
	p.t.sleep(p.t.shorten(settleTime)) // give the primary time to ask for receipts
	found[unsettledPeak] = p.primary.peakMiB()
	p.secondary.setPaused(false)
	r.await()
	p.t.until(func() bool { return p.primary.status().Destinations[0].Forwarded == 0 })
	found[senderPeak] = max(peak, p.primary.peakMiB())
	r.verify()
	return found
}

// findNewest searches the primary for the id of the newest message. That is the worst case for a scan.
func (p *relayPair) findNewest() {
	newest := orders(1)
	newest.first = p.route.next - 1
	id := newest.collect()[0].id
	if found := p.primary.search(api.Filter{ID: id}); len(found) != 1 {
		p.t.failf("a search for %s found %d messages", id, len(found))
	}
}
