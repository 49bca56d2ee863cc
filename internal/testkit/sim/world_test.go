package sim

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/redisconn"
	"github.com/relay/relay/internal/testkit/memfs"
)

func TestMain(m *testing.M) {
	redisconn.SetLogger(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

// A world is one whole simulated system. It runs in one or more periods, each a call of synctest.Test with its own
// virtual clock. The disks, the sinks and the model last from one period to the next.
type world struct {
	plan     plan
	seed     uint64
	indexDir string

	tidyEvery atomic.Int64 // the interval of the nodes' maintenance; long in a test that simulates days

	primaries, secondaries []*host
	redis                  *redis
	webhook                *webhook
	middlebox              middlebox
	model                  model
	syncs                  syncClock
	window                 int // the bytes that a connection buffers in each direction

	elapsed time.Duration // the virtual time that passed in earlier calls of synctest.Test

	// The fields below are made anew for each call of synctest.Test.
	t       *testing.T
	began   time.Time
	network *network
	client  *http.Client // the HTTP client that the producers use
	ctx     context.Context
	hosts   sync.WaitGroup

	historyMu sync.Mutex
	history   bytes.Buffer
	reported  sync.Map // the kinds of problem that have already been reported
}

func newRand(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0x72656c6179)) }

// newWorld returns a simulated system that prints its log of events if the test fails.
func newWorld(t *testing.T, seed uint64, p plan) *world {
	w := &world{plan: p, seed: seed, indexDir: t.TempDir(), window: defaultWindow}
	w.redis = &redis{clock: w.now, redisData: redisData{keys: map[string]redisValue{}}}
	w.webhook = &webhook{clock: w.now}
	for i := range p.primaries {
		w.primaries = append(w.primaries, w.newHost(config.Primary, fmt.Sprint("p", i+1), primaryIP(i)))
	}
	for i := range p.secondaries {
		w.secondaries = append(w.secondaries, w.newHost(config.Secondary, fmt.Sprint("s", i+1), secondaryIP(i)))
		w.secondaries[i].hasSiblings = p.secondaries > 1
	}
	t.Cleanup(func() {
		if t.Failed() || *oneSeed != 0 {
			t.Logf("seed %d, plan %+v, syncs %+v, window %d\n%s", seed, w.plan, w.syncs.speed, w.window, &w.history)
		}
		// Free the memory now: package testing keeps this closure until the last seed is over.
		*w = world{}
	})
	return w
}

func (w *world) newHost(role config.Role, name, ip string) *host {
	return &host{world: w, role: role, name: name, origin: name, ip: ip, disk: memfs.New()}
}

func (w *world) everyHost() []*host { return slices.Concat(w.primaries, w.secondaries) }

// run starts the simulated system in virtual time, calls the given test function, and stops the system.
func (w *world) run(t *testing.T, test func(*testing.T)) { w.runAt(t, 0, test) }

// runAt starts the simulated system with its clock set ahead by the given duration, calls the test function, and stops
// the system. If a later call sets the clock less far ahead, the nodes see the clock go back.
func (w *world) runAt(t *testing.T, ahead time.Duration, test func(*testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(ahead)
		ctx, stop := context.WithCancel(t.Context())
		w.t = t
		w.began = time.Now()
		w.network = newNetwork(w.seed, w.window)
		w.ctx = ctx
		w.logf("the clock reads %s", w.began.UTC().Format(time.DateTime))
		others := w.startOthers()
		defer func() {
			stop()
			w.hosts.Wait()
			w.hosts = sync.WaitGroup{} // a WaitGroup cannot be used in a second call of synctest.Test
			for _, p := range others {
				p.end(false)
			}
			w.historyMu.Lock() // A goroutine of a stopped node may still write to the log.
			w.elapsed = w.now()
			w.historyMu.Unlock()
			time.Sleep(time.Minute) // wait for net/http to give up on the connections
		}()
		for _, h := range w.everyHost() {
			w.start(h)
		}
		if w.syncs.speed.usual > 0 {
			w.sleepFree(time.Millisecond) // wait until the nodes have opened their data directories
		}
		synctest.Wait()
		test(t)
	})
}

// startOthers starts the simulated programs that are not relays, such as the webhook and Redis.
func (w *world) startOthers() []*process {
	n := w.network
	producers := n.spawn(producerIP)
	webhook := n.spawn(webhookIP)
	redis := n.spawn(redisIP)
	middlebox := n.spawn(middleboxIP)
	w.client = &http.Client{Transport: &http.Transport{DialContext: producers.dial}}
	webhook.serve(w.webhook)
	middlebox.serve(&w.middlebox)
	stream := n.spawn(streamIP)
	w.redis.serve(redis)
	w.redis.serve(stream)
	return []*process{producers, webhook, redis, stream, middlebox}
}

func (w *world) start(h *host) { w.hosts.Go(func() { h.supervise(w.ctx) }) }

// now returns the virtual time since the simulation began, not counting jumps of the clock.
func (w *world) now() time.Duration { return w.elapsed + time.Since(w.began) }

func (w *world) setImpairment(r route, to impairment) {
	w.logf("route %s to %s: %q", r.from, r.to, to)
	w.network.set(r, to)
}

// link returns the network path from the first primary to the first secondary.
func (w *world) link() route { return route{w.primaries[0].ip, w.secondaries[0].ip} }

func (w *world) logf(format string, args ...any) {
	_, _ = w.Write(fmt.Appendf(nil, format+"\n", args...))
}

// problem fails the test, and prints only the first problem of each kind.
func (w *world) problem(kind, format string, args ...any) {
	if _, again := w.reported.LoadOrStore(kind, true); !again {
		text := kind + ": " + fmt.Sprintf(format, args...)
		w.logf("%s", text)
		w.t.Error(text)
	}
}

// Write adds a line to the simulation's log of events, which is printed if the test fails.
func (w *world) Write(line []byte) (int, error) {
	w.historyMu.Lock()
	defer w.historyMu.Unlock()
	return fmt.Fprintf(&w.history, "%9.3f %s", w.now().Seconds(), line)
}

func (w *world) forgetHistory() {
	w.historyMu.Lock()
	defer w.historyMu.Unlock()
	w.history = bytes.Buffer{}
}

func (w *world) logger(name string) *slog.Logger {
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		switch a.Key {
		case slog.TimeKey:
			return slog.String("log", name)
		case slog.LevelKey:
			return slog.Attr{}
		}
		return a
	}}))
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// await calls check repeatedly until it returns nil, and fails the test if that takes longer than limit. Time during
// which a disk syncs does not count, unless the whole wait reaches ten times the limit.
func (w *world) await(limit, every time.Duration, check func() error) {
	w.t.Helper()
	deadline := w.freeTime() + limit
	for began := time.Now(); ; time.Sleep(every) {
		synctest.Wait()
		err := check()
		if err == nil {
			return
		}
		if w.freeTime() >= deadline || time.Since(began) > 10*limit {
			w.t.Fatalf("after %s: %v", limit, err)
		}
	}
}
