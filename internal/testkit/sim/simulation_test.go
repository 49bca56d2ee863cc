package sim

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relay/relay/internal/config"
)

const defaultSeeds = 16

var (
	seeds     = flag.Uint64("seeds", defaultSeeds, "how many seeds to simulate")
	firstSeed = flag.Uint64("first", 1, "the first of those seeds")
	oneSeed   = flag.Uint64("seed", 0, "simulate only this seed, and log its history")
)

func TestSimulationOfFaults(t *testing.T) {
	t.Parallel()
	runSeeds(t, simulate)
}

// runSeeds runs a simulation once for each seed that the command line asks for, and logs how many deliveries were
// checked.
func runSeeds(t *testing.T, simulate func(*testing.T, uint64) tally) {
	first := *firstSeed
	count := *seeds
	if *oneSeed != 0 {
		first = *oneSeed
		count = 1
	}
	var mu sync.Mutex
	var total tally
	finished := 0
	t.Cleanup(func() {
		t.Logf("%d seeds; of %d pairs of a message and a sink, %d had to arrive, %d only once, and %d in order",
			count, total.pairs, total.arrived, total.once, total.ordered)
		// Demand a minimum of checked deliveries only from several seeds, because one seed may rightly check few.
		if finished >= 3 && *onlyFeatures == "" {
			checkFloor(t, total, finished)
		}
	})
	for seed := first; seed < first+count; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			checked := simulate(t, seed)
			mu.Lock()
			defer mu.Unlock()
			total.add(checked)
			finished++
		})
	}
}

// A simulation is one run of a whole system under random faults.
type simulation struct {
	*world
	*injector
	faults []fault

	rollingBack atomic.Bool

	traffic   context.Context
	producers sync.WaitGroup
}

// simulate runs a whole system under the random faults of one seed. An odd seed is strict: it has no fault that excuses
// a lost message or a change of order.
func simulate(t *testing.T, seed uint64) (checked tally) {
	r := newRand(seed)
	strict := seed%2 == 1
	w := newWorld(t, seed, choosePlan(r, strict))
	s := &simulation{world: w, injector: &injector{world: w, rand: r}}
	s.varyHardware()
	s.chooseFaults(strict)
	ahead := time.Duration(0)
	if !strict && s.chance(4) {
		ahead = 365 * day
		s.runAt(t, pick(r, 0, 2*ahead, 30*ahead), func(*testing.T) {
			s.runFaults()
			for _, h := range s.everyHost() {
				h.crash(anyEnding(s.rand), 0)
			}
		})
		s.model.noteAll(clockJumped)
	}
	s.runAt(t, ahead, func(*testing.T) {
		s.runFaults()
		s.heal()
		checked = s.finish(lateness + time.Second)
	})
	return checked
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func choosePlan(r *rand.Rand, strict bool) plan {
	p := plan{
		primaries: 1 + r.IntN(3), secondaries: 1, redisDedupe: r.IntN(2) == 0, ttl: forever,
		retain: pick(r, 0, 5*time.Second, forever, forever), heartbeat: pick(r, 0, 5*time.Second),
		maxBytes: pick(r, 0, 0, 192*config.KiB, config.MiB),
		topics:   map[string][]string{toLink: {"*"}},
	}
	p.postOnly = r.IntN(3) == 0
	if !strict {
		p.secondaries = 1 + r.IntN(2)
		p.ttl = pick(r, 5*time.Second, forever, forever, forever)
	}
	if r.IntN(3) == 0 {
		p.topics[toLocal] = pick(r, []string{"*"}, []string{"audit"})
		p.topics[toLink] = pick(r, []string{"*"}, []string{"orders.*", unroutedTopic})
	}
	sinks := []string{toFile, toWebhook, toStream}
	r.Shuffle(len(sinks), func(i, j int) { sinks[i], sinks[j] = sinks[j], sinks[i] })
	p.topics[sinks[0]] = []string{"orders.*", "audit", unroutedTopic}
	for _, sink := range sinks[1 : 1+r.IntN(3)] {
		p.topics[sink] = pick(r, []string{"orders.*", "audit"}, []string{"orders.paid"}, []string{"audit"})
	}
	return p
}

// runFaults sends traffic and injects faults, and returns once both are over.
func (s *simulation) runFaults() {
	var stop context.CancelFunc
	s.traffic, stop = context.WithCancel(s.ctx)
	for _, h := range s.secondaries {
		_ = h.reload(routeUnrouted(false))
	}
	for _, h := range s.primaries {
		s.produce(h)
	}
	for range 6 + s.rand.IntN(12) {
		time.Sleep(s.upTo(4 * time.Second))
		if s.model.happened(bitFlipped) {
			s.checkSenders()
		}
		pick(s.rand, s.faults...)(s)
	}
	time.Sleep(s.upTo(4 * time.Second))
	s.checkSenders()
	s.checkNotesAtPeak()
	stop()
	s.producers.Wait()
	s.busy.Wait()
}

// routeUnrouted returns a config edit that makes a sink take the topic "unrouted", or stop taking it.
func routeUnrouted(routed bool) func(*config.Config) {
	const disabled = unroutedTopic + ".not-yet"
	from := unroutedTopic
	to := disabled
	if routed {
		from, to = to, from
	}
	return func(c *config.Config) {
		for i := range c.Destinations {
			d := &c.Destinations[i]
			if at := slices.Index(d.Topics, from); at >= 0 {
				d.Topics = slices.Replace(slices.Clone(d.Topics), at, at+1, to)
			}
		}
	}
}

func (s *simulation) heal() {
	s.webhook.cure()
	for _, h := range s.everyHost() {
		h.disarm()
		h.volume().SetCapacity(roomy)
		// Resume the node, because it may have been restored from a backup that was paused.
		s.await(5*time.Minute, time.Second, func() error { return h.setPaused(false) })
	}
	for _, h := range s.secondaries {
		s.await(5*time.Minute, time.Second, func() error { return h.reload(routeUnrouted(true)) })
	}
	s.drain(0)
	for _, h := range s.primaries { // check that every primary accepts messages again
		s.send(s.compose(h, "orders.paid", 100, ""))
	}
}

// produce runs a primary's producer, which sends one request at a time. It tries again after a
// failure, though not for ever, and now and then repeats a request that was accepted.
func (s *simulation) produce(h *host) {
	r := newRand(s.rand.Uint64())
	s.producers.Go(func() {
		var accepted [][]*message
		for s.traffic.Err() == nil {
			if len(accepted) > 0 && r.IntN(8) == 0 {
				s.post(pick(r, accepted...)...)
			}
			request := make([]*message, pick(r, 1, 1, 1, 2, 5, 12))
			if r.IntN(60) == 0 {
				request = make([]*message, 120) // so many messages that they need several blocks, and several batches
			}
			for i := range request {
				// Allow few large messages in a long request, so that no request exceeds storage.max_bytes.
				request[i] = s.invent(r, h, i%20 == 0 || len(request) <= 5)
			}
			for tries := 0; tries < 8 && s.traffic.Err() == nil; tries++ {
				if s.post(request...) {
					accepted = append(accepted, request)
					break
				}
				sleep(s.traffic, time.Second)
			}
			sleep(s.traffic, pick(r, 0, 0, 3*time.Millisecond, 500*time.Millisecond, 3*time.Second, 5*time.Second))
		}
	})
}

func (s *simulation) invent(r *rand.Rand, h *host, mayBeLarge bool) *message {
	topic := pick(r, "orders.new", "orders.new", "orders.paid", "audit")
	size := r.IntN(400)
	suffix := ""
	var delay, expiresIn string
	switch r.IntN(32) {
	case 0:
		topic = unroutedTopic
	case 1:
		if mayBeLarge {
			size = 20 << 10 // large enough that the message's block crosses the link without being repacked
		}
	case 2:
		suffix = poison
	case 3:
		suffix = stubborn
	case 4, 5:
		delay = pick(r, "1s", "8s", "40s")
	case 6, 7:
		expiresIn = pick(r, "1s", "5s", "20s")
	}
	if !s.plan.takes(toLink, topic) && !s.plan.takes(toLocal, topic) {
		topic = "orders.new"
	}
	m := s.compose(h, topic, size, suffix)
	s.model.update([]*message{m}, func(m *message) {
		m.Key = pick(r, "", "a", "b", "c")
		m.Delay = delay
		m.ExpiresIn = expiresIn
	})
	return m
}
