package sim

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/testkit/memfs"
)

// An injector makes a seed's random choices, and has the faults that suit any world.
type injector struct {
	world *world
	rand  *rand.Rand
	busy  sync.WaitGroup // faults that have yet to end
}

// chance is true one time in n.
func (in *injector) chance(n int) bool { return in.rand.IntN(n) == 0 }

func (in *injector) upTo(d time.Duration) time.Duration {
	return time.Duration(in.rand.Int64N(d.Milliseconds())) * time.Millisecond
}

// after runs end after a time that is usually short.
func (in *injector) after(end func()) { in.later(in.length(), end) }

func (in *injector) later(wait time.Duration, do func()) {
	in.busy.Go(func() {
		time.Sleep(wait)
		do()
	})
}

// length returns how long a fault lasts.
func (in *injector) length() time.Duration {
	longest := []time.Duration{
		100 * time.Millisecond, 2 * time.Second, 5 * time.Second, 5 * time.Second,
		20 * time.Second, 20 * time.Second, 90 * time.Second,
	}
	return in.upTo(pick(in.rand, longest...))
}

func (in *injector) anyHost() *host { return pick(in.rand, in.world.everyHost()...) }

// victim returns a host that is about to be down.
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

// failCalls fails one call, or every few for a while.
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
