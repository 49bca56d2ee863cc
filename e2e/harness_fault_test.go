//go:build linux

package e2e

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/relay/relay/internal/testkit/proxytest"
)

// A pair is a primary and a secondary, with a link between them that can be broken.
type pair struct {
	primary, secondary *daemon
	link               *proxytest.Proxy
}

// A carrier is a value of a link's "carrier" setting, which chooses between a stream and POST requests.
type carrier = string

const byStream, byPOST carrier = "carrier: stream", "carrier: post"

var carriers = map[string]carrier{"stream": byStream, "post": byPOST}

// onEachCarrier runs a parallel subtest for each carrier.
func onEachCarrier(t *testing.T, test func(*testing.T, carrier)) {
	t.Parallel()
	for name, c := range carriers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c)
		})
	}
}

// startPair starts a primary, and a secondary with the given config lines. Their link uses a stream.
func startPair(t testing.TB, config ...string) pair { return startPairOn(t, byStream, config...) }

func startPairOn(t testing.TB, c carrier, config ...string) pair {
	s := secondary(t, config...)
	link := proxytest.Start(t, s.addr, proxytest.Options{})
	return pair{primary(t, to(link.URL(), c)), s, link}
}

func (p pair) drain() {
	p.primary.t.Helper()
	drain(p.primary, p.secondary)
}

// A fault is a function that breaks something, waits a moment, and repairs it.
type fault func()

func moment() { time.Sleep(rand.N(100 * time.Millisecond)) }

func (p pair) kills() []fault {
	return []fault{
		func() { p.primary.kill(); moment(); p.primary.start() },
		func() { p.secondary.kill(); moment(); p.secondary.start() },
		func() { p.secondary.kill(); p.primary.kill(); p.primary.start(); p.secondary.start() },
	}
}

func (p pair) cuts() []fault {
	return []fault{
		func() { p.link.Set(proxytest.Cut); moment(); p.link.Set(proxytest.Healthy) },
		func() { p.link.Set(proxytest.Lossy); moment(); p.link.Set(proxytest.Healthy) },
	}
}

// stalls returns the faults that only delay the daemons. They break no connection and end no process.
func (p pair) stalls() []fault {
	return []fault{
		func() { p.link.Set(proxytest.Silent); moment(); p.link.Set(proxytest.Healthy) },
		func() { p.primary.freeze(); moment(); p.primary.thaw() },
		func() { p.secondary.freeze(); moment(); p.secondary.thaw() },
		func() { p.secondary.pause(); moment(); p.secondary.resume() },
		func() { p.primary.reload(); p.secondary.reload() },
	}
}
