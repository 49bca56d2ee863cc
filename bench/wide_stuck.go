package main

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

const (
	stuckTopic = "audit"
	// roomPerOrder sets the node's disk limit (storage.max_bytes), in bytes for each message that the benchmark sends.
	// A stored message takes over three times as much, so the node must keep freeing space.
	roomPerOrder = 16
	// refusalLimit is how long a batch may be refused before the node counts as stopped.
	refusalLimit = 10 * time.Second
)

func stuckRows() []row {
	const n = 200_000
	kept := target{least: 90}
	const oneStuckTitle = "traffic beside a stuck destination that has one message: " +
		"200,000 under a 3 MB cap, against the same with nothing stuck"
	oneStuck := besideStuck(func(n int) int { return n + 1 })
	return slices.Concat(
		twoSizes("stuck-one", everyRun, n, oneStuck, view{oneStuckTitle, share, kept}),
		twoSizes("stuck-mixed", everyRun, n, besideStuck(func(int) int { return 100 }),
			view{"the same, with 1% more messages in each batch for the stuck destination", share, kept}),
	)
}

// besideStuck returns a workload that measures how much a destination that is down slows a healthy destination. It
// compares the speeds of two nodes. The first node gets only messages for its healthy sink. The second also gets
// messages for a link that is down: one after the first ordinary message, and then one per every(n) ordinary messages.
func besideStuck(every func(n int) int) sized {
	return func(t *trial, n int) figures {
		mixed := orders(n)
		mixed.stuckEvery = every(n)
		alone := t.rateUnderCap("alone", orders(n))
		if alone == 0 {
			t.failf("a node with nothing stuck accepted nothing for %s", refusalLimit)
		}
		return figures{share: 100 * t.rateUnderCap("beside", mixed) / alone}
	}
}

// rateUnderCap returns the rate at which a load's messages reach a file through one node that has a small disk limit.
// It returns zero if the node stops accepting messages. Dedupe is in Redis, so that its claims do not count toward the
// limit.
func (t *trial) rateUnderCap(name string, l load) float64 {
	down := t.startProxy("", shape{})
	file := t.path(name + ".ndjson")
	down.cut()
	node := t.startNode("primary", name, settings{
		"storage": settings{"max_bytes": max(l.n*roomPerOrder, 512<<10)},
		"dedupe":  settings{"redis": redisURL(t.startRedis())},
		"destinations": []settings{
			{"name": "healthy", "sink": "file://" + file, "topics": l.topic},
			{"name": "stuck", "to": down.URL(), "topics": stuckTopic},
		},
	}, nil)

	c := &cappedNode{node: node, file: file}
	r := &route{system: c, t: t}
	send := c.prepare(r.expect(l), batches())
	seconds := t.clock(func() {
		send()
		if !c.stopped.Load() {
			r.await()
		}
	})
	if c.stopped.Load() {
		return 0
	}
	r.verify()
	if l.stuckEvery > 0 {
		t.check(c.checkStuck(l.parts(l.stuckEvery)))
	}
	return float64(l.n) / seconds
}

// A cappedNode is a single node with a small disk limit. Its producers try again when the node answers HTTP 503.
type cappedNode struct {
	node    *relayNode
	file    string
	stopped atomic.Bool
}

func (c *cappedNode) prepare(l load, s style) (send func()) {
	t := c.node.t
	dial := func() *rawConn { return t.dialRaw(c.node.addr) }
	request := func(i int) []byte { return relayRequest(l.part(i, s.batch), s) }
	return t.prepareRaw(s, l.parts(s.batch), dial, request, func(conn *rawConn, request []byte) {
		for start := time.Now(); !c.stopped.Load() && conn.offer(request) != ""; t.sleep(pollEvery) {
			if time.Since(start) > refusalLimit {
				c.stopped.Store(true)
			}
		}
	})
}

func (c *cappedNode) arrived() int { return int(c.node.status().Destinations[0].Delivered) }

func (c *cappedNode) contents() []tally { return []tally{c.node.t.readLines(c.file)} }

// checkStuck checks that the node has kept every message for the link that is down.
func (c *cappedNode) checkStuck(want int) error {
	if got := int(c.node.status().Destinations[1].Pending); got != want {
		return fmt.Errorf("%d messages wait for the stuck destination, and %d were sent to it", got, want)
	}
	return nil
}
