//go:build linux

package e2e

import (
	"math/rand/v2"
	"testing"
	"time"
)

// A pair is a primary and a secondary, with a link between them that can be broken.
type pair struct {
	primary, secondary *daemon
	link               *proxy
}

// startPair takes the secondary's config.
func startPair(t testing.TB, config ...string) pair {
	s := secondary(t, config...)
	link := startProxy(t, s.addr)
	return pair{primary(t, to(link.url())), s, link}
}

func (p pair) drain() {
	p.primary.t.Helper()
	drain(p.primary, p.secondary)
}

// A fault breaks something for a moment, and mends it.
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
		func() { p.link.set(cut); moment(); p.link.set(fair) },
		func() { p.link.set(lossy); moment(); p.link.set(fair) },
	}
}

// stalls are the faults that break no connection and end no process.
func (p pair) stalls() []fault {
	return []fault{
		func() { p.link.set(silent); moment(); p.link.set(fair) },
		func() { p.primary.freeze(); moment(); p.primary.thaw() },
		func() { p.secondary.freeze(); moment(); p.secondary.thaw() },
		func() { p.secondary.pause(); moment(); p.secondary.resume() },
		func() { p.primary.reload(); p.secondary.reload() },
	}
}
