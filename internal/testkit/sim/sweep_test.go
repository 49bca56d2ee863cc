package sim

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/testkit/memfs"
)

var fullSweep = flag.Bool("sweep", false, "inject each fault at every filesystem call, and not at a sample")

// sampleSize is how many filesystem calls of each node get each kind of fault, unless the flag -sweep asks for all
// calls.
const sampleSize = 1

// An injection is one kind of disk fault, which a test can inject at the n'th filesystem call of the kinds that it
// applies to.
type injection struct {
	name   string
	counts func(memfs.Op) bool
	inject func(h *host, n int) memfs.Hook
}

func failing(name string, counts func(memfs.Op) bool, err error) injection {
	return injection{name, counts, func(*host, int) memfs.Hook { return func(memfs.Call) error { return err } }}
}

func crashing(name string, end func(n int) ending) injection {
	return injection{name, anyCall, func(h *host, n int) memfs.Hook { return h.crashing(end(n), 0) }}
}

func keepingSome(n int) ending { return powerCut(memfs.KeepSome(uint64(n))) }

func injections() []injection {
	return []injection{
		failing("EIO", anyCall, memfs.ErrIO),
		failing("ENOSPC", changesDisk, memfs.ErrNoSpace),
		failing("short-write", isWrite, memfs.ErrShortWrite),
		crashing("keep-none", func(int) ending { return powerCut(memfs.KeepNone) }),
		crashing("keep-some", keepingSome),
		crashing("keep-all", func(int) ending { return powerCut(memfs.KeepAll) }),
		crashing("kill", func(int) ending { return killed() }),
	}
}

// TestSweepOfAWorkload injects faults from a node's first start until all is delivered.
func TestSweepOfAWorkload(t *testing.T) {
	t.Parallel()
	calls := sweep(t, func(t *testing.T, w *world, _ *host, arm func()) {
		arm()
		w.run(t, func(*testing.T) {
			w.fill()
			w.empty()
		})
	})
	for _, want := range []string{
		"sync /data/messages", "remove /data/messages", "sync /data/parked", "remove /data/parked",
		"sync /data/claims", "sync /data/history", "sync /out",
	} {
		require.True(
			t,
			slices.ContainsFunc(calls, func(c string) bool { return strings.HasPrefix(c, want) }),
			"the workload has no %s",
			want,
		)
	}
}

// TestSweepOfARecovery injects faults while a node recovers from a power cut in the middle of a write,
// and until it has delivered its backlog.
func TestSweepOfARecovery(t *testing.T) {
	t.Parallel()
	sweep(t, func(t *testing.T, w *world, victim *host, arm func()) {
		w.run(t, func(*testing.T) {
			w.fill()
			victim.atCall(1, func(op memfs.Op) bool { return op == memfs.OpSync }, func(c memfs.Call) error {
				defer arm()
				return victim.crashing(keepingSome(int(w.seed)), 0)(c)
			})
			w.send(w.batch(w.primaries[0], 4, 700)...)
			w.empty()
		})
	})
}

// sweep runs a test once to count each node's filesystem calls, and then again with each kind of fault at each call.
// The order of calls varies a little between runs. sweep returns the secondary's calls.
func sweep(t *testing.T, test func(t *testing.T, w *world, victim *host, arm func())) (seen []string) {
	run := func(t *testing.T, n, victim int, arm func(*host)) {
		p := pair(toFile, toWebhook)
		p.ttl = forever
		p.maxBytes = 128 * config.KiB // little storage makes the segments short
		w := newWorld(t, uint64(n), p)
		h := w.everyHost()[victim]
		test(t, w, h, func() { arm(h) })
	}
	runs := 0
	for victim, role := range []config.Role{config.Primary, config.Secondary} {
		var counted callLog
		run(t, 0, victim, func(h *host) { h.setTrap(counted.add) })
		seen = slices.Collect(maps.Keys(counted.paths))
		for k, b := range injections() {
			total := counted.count(b.counts)
			step := 1
			if !*fullSweep {
				step = total/sampleSize + 1
			}
			for n := 1 + k*step/len(injections()); n <= total; n += step {
				runs++
				t.Run(fmt.Sprintf("%s/%s/%d", role, b.name, n), func(t *testing.T) {
					t.Parallel()
					run(t, n, victim, func(h *host) { h.atCall(n, b.counts, b.inject(h, n)) })
				})
			}
		}
		t.Logf("the %s makes %d calls; %d runs so far", role, len(counted.ops), runs)
	}
	return seen
}

// A callLog records filesystem calls.
type callLog struct {
	mu    sync.Mutex
	ops   []memfs.Op
	paths map[string]bool
}

func (c *callLog) add(call memfs.Call) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.paths == nil {
		c.paths = map[string]bool{}
	}
	c.ops = append(c.ops, call.Op)
	c.paths[string(call.Op)+" "+call.Path] = true
	return nil
}

func (c *callLog) count(counts func(memfs.Op) bool) int {
	return len(slices.DeleteFunc(slices.Clone(c.ops), func(op memfs.Op) bool { return !counts(op) }))
}

// fill sends messages so that the nodes have some in every state: delivered, duplicate, delayed, retrying, behind their
// key and dead. The secondary's dead letter shares a segment with a large delayed message, so compaction moves the dead
// letter.
func (w *world) fill() {
	p := w.primaries[0]
	one := func(size int, idSuffix string, edit func(*message)) *message {
		m := w.compose(p, "orders", size, idSuffix)
		edit(m)
		return m
	}
	keyed := func(m *message) { m.Key = "a" }
	first := w.batch(p, 3, 100)
	w.send(first...)
	w.send(one(100, poison, keyed), one(100, "", keyed), one(100, stubborn, func(*message) {}))
	time.Sleep(20 * time.Millisecond)
	w.send(one(9<<10, "", func(m *message) { m.Delay = "500ms" }))
	w.send(first...)

	_ = p.setPaused(true)
	w.send(one(9<<10, "", func(m *message) { m.ExpiresIn = "1ms" }))
	time.Sleep(10 * time.Millisecond)
	w.await(time.Minute, 250*time.Millisecond, func() error { return p.setPaused(false) })
	w.send(one(100, "", func(m *message) { m.ExpiresIn = "1ms" }))
	w.send(w.batch(p, 2, 5<<10)...)
	time.Sleep(1100 * time.Millisecond)
}

func (w *world) empty() {
	w.send(w.batch(w.primaries[0], 2, 100)...)
	w.finish(time.Second)
}
