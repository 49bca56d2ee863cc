package main

import (
	"io"
	"net/http"
	"time"

	"github.com/relay/relay/internal/api"
)

func (t *trial) startBacklog(n int) (p *relayPair, release func()) {
	p = t.startRelay(relaySetup{})
	s := p.sites()
	s.pause()
	s.queue(n)
	return p, s.resume
}

// operate times what an operator does with a backlog: inspect it, resume its delivery, and replay it all.
func operate(t *trial, n int) figures {
	p, release := t.startBacklog(n)
	r := p.route
	node := p.primary
	found := figures{
		statusTime:  typicalMillis(21, func() { node.status() }),
		metricsTime: typicalMillis(21, func() { node.get("/metrics") }),
		dashTime: typicalMillis(3, func() {
			node.get("/")
			node.status()
			node.search(api.Filter{State: api.Dead})
		}),
		pageTime: typicalMillis(3, func() { node.search(api.Filter{State: api.Pending}) }),
		findTime: typicalMillis(3, p.findNewest),
	}
	found[rate] = r.time(n, release)[rate]

	t.until(func() bool { return node.status().Destinations[0].Pending == 0 })
	r.due = append(r.due, r.due...)
	found[replayRate] = r.time(n, func() {
		result, err := node.admin.Replay(t.ctx, api.Selection{All: true})
		t.check(err)
		if result.Count != n {
			t.failf("a replay of all %d messages took %d", n, result.Count)
		}
	})[rate]
	r.verify()
	return found
}

func (n *relayNode) get(path string) {
	response, err := http.Get("http://" + n.adminAddr + path)
	n.t.check(err)
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	n.t.check(err)
	if response.StatusCode != http.StatusOK {
		n.t.failf("GET %s: %s", path, response.Status)
	}
}

func drainWhileSearching(t *trial, n int) figures {
	p, release := t.startBacklog(n)
	t.background(func() {
		for { // a search fails when the trial is over, which ends the loop
			p.findNewest()
		}
	})
	found := p.route.time(n, release)
	p.route.verify()
	return found
}

// idle measures the CPU that a primary and a secondary with n file sinks use when they have nothing to do.
func idle(t *trial, n int) figures {
	p := t.startRelay(relaySetup{files: n})
	p.route.warm()
	p.route.verify()
	t.sleep(t.shorten(2 * time.Second)) // let the work that follows a delivery finish
	used := func() float64 { return p.primary.cpuSeconds() + p.secondary.cpuSeconds() }
	before := used()
	seconds := t.clock(func() { t.sleep(t.shorten(10 * time.Second)) })
	return figures{cpuShare: 100 * (used() - before) / seconds}
}
