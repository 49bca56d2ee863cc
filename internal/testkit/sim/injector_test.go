package sim

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/testkit/memfs"
)

// An injector makes a seed's random choices, and injects the faults that every kind of simulation can have.
type injector struct {
	world *world
	rand  *rand.Rand
	busy  sync.WaitGroup // counts the faults that have not ended yet
}

// chance returns true at random, on average once in n calls.
func (in *injector) chance(n int) bool { return in.rand.IntN(n) == 0 }

func (in *injector) upTo(d time.Duration) time.Duration {
	return time.Duration(in.rand.Int64N(d.Milliseconds())) * time.Millisecond
}

// after calls the given function, which ends a fault, once a random and usually short time has passed.
func (in *injector) after(end func()) { in.later(in.length(), end) }

func (in *injector) later(wait time.Duration, do func()) {
	in.busy.Go(func() {
		time.Sleep(wait)
		do()
	})
}

// length returns a random duration for a fault.
func (in *injector) length() time.Duration {
	longest := []time.Duration{
		100 * time.Millisecond, 2 * time.Second, 5 * time.Second, 5 * time.Second,
		20 * time.Second, 20 * time.Second, 90 * time.Second,
	}
	return in.upTo(pick(in.rand, longest...))
}

func (in *injector) anyHost() *host { return pick(in.rand, in.world.everyHost()...) }

// victim picks a random machine for a fault that will stop its node. If it is a secondary, victim tells the model that
// a secondary was down.
func (in *injector) victim() *host {
	h := in.anyHost()
	if h.role == config.Secondary {
		in.world.model.note(secondarySilent)
	}
	return h
}

func anyEnding(r *rand.Rand) ending {
	return pick(r, killed(), powerCut(memfs.KeepNone), powerCut(memfs.KeepAll), powerCut(memfs.KeepSome(r.Uint64())))
}

func (in *injector) impair(r route, to impairment) {
	in.world.setImpairment(r, to)
	in.after(func() { in.world.setImpairment(r, unimpaired) })
}

func (in *injector) anyImpairment() impairment {
	return pick(in.rand, refused, blackhole, flaky, lostReplies, lostReplies, lateReplies, lateRequests)
}

func (in *injector) crash() { in.victim().crash(anyEnding(in.rand), in.length()) }

func (in *injector) restart() { in.victim().restart(in.length()) }

func (in *injector) crashAtCall() {
	h := in.victim()
	h.atCall(1+in.rand.IntN(20), changesDisk, h.crashing(anyEnding(in.rand), in.length()))
}

// failCalls makes a random node's disk fail: either one filesystem call, or every few calls for a while.
func (in *injector) failCalls() {
	h := in.victim()
	err := pick(in.rand, memfs.ErrIO, memfs.ErrNoSpace, memfs.ErrShortWrite)
	if in.chance(2) {
		h.atCall(1+in.rand.IntN(20), changesDisk, func(memfs.Call) error { return err })
		return
	}
	every := 1 + in.rand.IntN(9)
	h.logf("fails one filesystem call in %d: %v", every, err)
	h.setTrap(func(c memfs.Call) error {
		if c.N%every == 0 {
			return err
		}
		return nil
	})
	in.after(h.disarm)
}

func (in *injector) fillDisk() {
	h := in.victim()
	room := in.rand.Int64N(8<<10) - 2<<10
	h.logf("has %d bytes left on its volume", room)
	in.world.model.note(diskFilled)
	h.volume().SetCapacity(max(h.volume().Used()+room, 0))
	in.after(func() {
		h.logf("has room on its volume")
		h.volume().SetCapacity(roomy)
	})
}

func (in *injector) pause() {
	h := in.anyHost()
	_ = h.setPaused(true)
	in.after(func() { _ = h.setPaused(false) })
}

func (in *injector) replayDead() {
	h := in.anyHost()
	h.logf("replays its dead letters: %v", h.replayDead())
}
