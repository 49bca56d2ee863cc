//go:build linux

package e2e

import (
	"flag"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/internal/testkit/redistest"
)

var soakFor = flag.Duration("soak", 5*time.Second, "how long TestSoak keeps up its load and faults")

// soakStorage keeps delivered messages and their history only briefly. So a healthy node's use of disk and memory stops
// growing within a couple of minutes.
const soakStorage = "storage: {max_bytes: 32MiB, retain: 5s, history: 5s}"

// TestSoak runs two pairs of a primary and a secondary, under load and random faults. The daemons of the first pair are
// also killed. The second pair is never killed, because a restart would hide a leak.
func TestSoak(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	killedApp := newInbox(t)
	steadyApp := newInbox(t)
	sales := &series{topic: "sales"}
	stock := &series{topic: "stock"}
	visits := &series{topic: "visits"}
	orders := &series{topic: "orders", key: "orders"}
	hook := startOrderedWebhook(t, orders)

	killed := startPair(t, soakStorage, sink(killedApp.url()), "dedupe: {ttl: 1m, redis: '"+redis.URL()+"'}")
	steady := startPairOn(t, byPOST, soakStorage, "dedupe: {ttl: 30s}", "destinations:",
		"- {name: file, topics: [visits], sink: '"+steadyApp.url()+"'}",
		"- {name: hook, topics: [orders], sink: '"+hook.url+"'}")
	for _, p := range []pair{killed, steady} {
		p.primary.stop()
		p.primary.configure(soakStorage, to(p.link.URL(), "timeout: 1s"))
		p.primary.start()
	}
	faults := slices.Concat(killed.kills(), killed.cuts(), killed.stalls(), steady.cuts(), steady.stalls(), []fault{
		func() { redis.Freeze(); moment(); redis.Thaw() },
		func() { redis.Do("client", "kill", "type", "normal") },
	})
	gauges := slices.Concat(watch("steady", steady), watch("killed", killed))

	stops := []func(){
		load(killed.primary, 50, 400*time.Millisecond, sales, stock),
		load(steady.primary, 100, 300*time.Millisecond, visits),
		load(steady.primary, 3, 500*time.Millisecond, orders),
	}
	// Run at least 12 rounds, so that each quarter of the run has three samples. One unusual sample then cannot be a
	// quarter's median.
	const leastRounds = 12
	rounds := 0
	end := time.Now().Add(*soakFor)
	for ; (time.Now().Before(end) || rounds < leastRounds) && !t.Failed(); rounds++ {
		faults[rand.N(len(faults))]()
		time.Sleep(rand.N(min(*soakFor/10, 2*time.Second) + 1))
		sample(gauges)
	}
	for _, stop := range stops {
		stop()
	}
	killed.drain()
	steady.drain()

	t.Logf("%d messages and %d faults in %s", sales.sent+stock.sent+visits.sent+orders.sent, rounds, *soakFor)
	for _, g := range gauges {
		g.check(t)
	}
	requireOnce(t, killedApp, sales, stock)
	requireOnce(t, steadyApp, visits)
	assert.EqualValues(t, orders.sent, hook.taken.Load())
}

// A gauge collects samples of one of a daemon's metrics, which must not grow during the soak test.
type gauge struct {
	daemon       *daemon
	name, metric string
	unit, slack  float64
	samples      []float64
}

func watch(name string, p pair) (gauges []*gauge) {
	for _, d := range []*daemon{p.primary, p.secondary} {
		for _, g := range []gauge{
			{name: "memory, MiB", metric: "process_resident_memory_bytes", unit: 1 << 20, slack: 16},
			{name: "goroutines", metric: "go_goroutines", unit: 1, slack: 15},
			{name: "descriptors", metric: "process_open_fds", unit: 1, slack: 10},
			{name: "disk, MiB", metric: "relay_storage_bytes", unit: 1 << 20, slack: 3},
		} {
			g.daemon = d
			g.name = name + " " + d.role + ": " + g.name
			gauges = append(gauges, &g)
		}
	}
	return gauges
}

func sample(gauges []*gauge) {
	scraped := map[*daemon]string{}
	for _, g := range gauges {
		if scraped[g.daemon] == "" {
			scraped[g.daemon] = g.daemon.must(http.MethodGet, "/metrics", "")
		}
		g.samples = append(g.samples, number(g.daemon.t, scraped[g.daemon], g.metric)/g.unit)
	}
}

// check fails the test if the metric has grown. It compares the median sample of the run's second quarter with that of
// the last quarter. The first quarter is left out, because the daemon is still warming up.
func (g *gauge) check(t *testing.T) {
	median := func(quarter int) float64 {
		part := slices.Sorted(slices.Values(g.samples[quarter*len(g.samples)/4 : (quarter+1)*len(g.samples)/4]))
		return part[len(part)/2]
	}
	early := median(1)
	late := median(3)
	t.Logf("%-32s %6.1f, then %6.1f; peak %6.1f", g.name, early, late, slices.Max(g.samples))
	assert.LessOrEqual(t, late, early+g.slack, "%s has grown", g.name)
}
