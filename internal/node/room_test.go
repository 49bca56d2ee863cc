package node_test

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/proxytest"
)

const (
	mebibyte = 1 << 20

	// besideOrders is a config template with two destinations. The first takes the topic "bulk". The second is a file
	// sink that takes the topic "orders".
	besideOrders = quick + `storage: {%s}
destinations:
  - {name: bulk, topics: [bulk], %s}
  - {name: orders, topics: [orders], sink: 'file://$DIR/orders'}`
	gatedFile = "sink: 'file://$DIR/bulk', " + gated
)

// heavy returns the ids and lines of a batch of four messages. The batch takes about 64 KiB on disk.
func heavy(batch int, fields ...string) (ids, lines []string) {
	for i := range 4 {
		ids = append(ids, fmt.Sprint("m", batch, "-", i))
		lines = append(lines, line(ids[i], append([]string{"data", noise(16 << 10)}, fields...)...))
	}
	return ids, lines
}

// carry sends the given number of MiB, in batches of about 64 KiB, and returns the messages' ids. It repeats a batch
// until the node accepts it. If the function extra is not nil, it gives more lines to put in each batch.
func (r *relay) carry(mebibytes int, extra func(batch int) []string, fields ...string) (all []string) {
	r.t.Helper()
	for batch := range mebibytes * 16 {
		ids, lines := heavy(batch, fields...)
		all = append(all, ids...)
		if extra != nil {
			lines = slices.Insert(lines, 2, extra(batch)...)
		}
		r.push(lines...)
	}
	return all
}

// fill sends batches until the node is full. The node counts as full once it has refused a batch for longer than it
// needs to free space. fill returns how many batches were accepted, and the text of the refusal.
func (r *relay) fill(batch func(i int) []string) (accepted int, detail string) {
	r.t.Helper()
	lines := batch(0)
	for last := time.Now(); time.Since(last) < 1200*time.Millisecond; {
		var status int
		status, detail = r.offer(lines...)
		if status == http.StatusAccepted {
			accepted++
			lines = batch(accepted)
			last = time.Now()
			require.Less(r.t, accepted, 1000, "the node never refuses")
			continue
		}
		require.Equal(r.t, http.StatusServiceUnavailable, status, detail)
		time.Sleep(50 * time.Millisecond)
	}
	return accepted, detail
}

// watchDisk keeps measuring the size of the data directory. The returned function gives the largest size so far.
func (r *relay) watchDisk() (largest func() int64) {
	var most atomic.Int64
	var watching sync.WaitGroup
	n := r.Node
	watching.Go(func() {
		for ; r.t.Context().Err() == nil; time.Sleep(10 * time.Millisecond) {
			if s, err := n.Status(r.t.Context()); err == nil {
				most.Store(max(most.Load(), s.Storage.Bytes))
			}
		}
	})
	r.t.Cleanup(watching.Wait)
	return most.Load
}

func TestAStuckDestinationKeepsOnlyItsOwnBytes(t *testing.T) {
	type stuck struct {
		key   string // the stuck destination's config key: "to" for a link, or "sink" for a webhook
		how   string
		every int // one batch in this many has a message for the stuck destination
	}
	eachInVirtualTime(t, map[string]stuck{
		"a link that is down":             {"to", "down", 1000},
		"a paused link, in every batch":   {"to", "paused", 1},
		"a gated webhook, in some":        {"sink", "gated", 7},
		"a webhook that is down, in many": {"sink", "down", 2},
	}, func(t *testing.T, c stuck) {
		a := newApp(t, always(200))
		hq := start(t, inbox, "")
		path := startProxy(t, map[string]string{"to": hq.Addr().String(), "sink": a.Listener.Addr().String()}[c.key])
		r := start(t, besideOrders, "max_bytes: 1MiB", fmt.Sprintf("%s: %q, %s", c.key, path.URL(), gated))
		r.pause("bulk", c.how == "paused")
		if c.how == "down" {
			path.Set(proxytest.Cut)
		}
		if c.how != "gated" {
			r.touch("open")
		}

		var held []string
		orders := r.carry(4, func(batch int) []string {
			if batch%c.every != 0 {
				return nil
			}
			held = append(held, fmt.Sprint("held", batch))
			return []string{line(held[len(held)-1], "topic", "bulk", "key", "k")}
		})
		r.restart()
		s := r.awaitCounts(uint64(len(held)), 0, 0)
		assert.Less(t, s.StoredBytes, uint64(mebibyte/8))

		path.Set(proxytest.Healthy)
		r.touch("open")
		r.pause("bulk", false)
		assert.Zero(t, r.drain().Storage.Damaged)
		hq.drain()
		assert.Equal(t, held, append(a.got(), hq.ids("inbox")...))
		assert.Equal(t, orders, r.ids("orders"))
	})
}

func TestAShipCarriesTenTimesItsCapInAlarmsWhileTelemetryWaits(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		shore := start(t, inbox, "")
		example, err := os.ReadFile("../../configs/ship.yaml")
		require.NoError(t, err)
		sources := regexp.MustCompile(`(?s)\nsources:.*\ndestinations:`)
		example = sources.ReplaceAll(example, []byte("\ndestinations:"))
		wifi := shore.behindProxy().URL()
		smaller := strings.NewReplacer(
			"${SHORE_INVITE}",
			shore.url(),
			"${WIFI_INVITE}",
			wifi,
			"${WIFI_ADDRESS}",
			strings.TrimPrefix(wifi, "http://"),
			"50GiB",
			"1MiB",
			"40GiB",
			"800KiB",
			"/run/",
			"$DIR/",
			"interval: 30s",
			"interval: 20ms",
		)
		ship := start(t, "%s", smaller.Replace(string(example)))
		require.EqualValues(t, mebibyte, ship.status().Storage.MaxBytes)

		ship.pause("readings", true)
		ship.send(line("engine", "topic", "tele/engine"))
		alarms := ship.carry(10, nil, "topic", "alarm/fire")
		shore.awaitCounts(0, uint64(len(alarms)), 0)
		ship.pause("readings", false)
		shore.awaitCounts(0, uint64(len(alarms)+1), 0)
		assert.Equal(t, append(alarms, "engine"), shore.ids("inbox"))
	})
}

func TestSpaceBesideAStuckMessageIsFreedThoughThereIsRoom(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, besideOrders, "max_bytes: 8MiB, retain: 0s", gatedFile)
		r.send(line("held", "topic", "bulk"))
		r.carry(4, nil)
		r.await("less than two segments", func(s api.Status) bool { return s.Storage.Bytes < mebibyte })
		r.touch("open")
		r.drain()
		assert.Equal(t, []string{"held"}, r.ids("bulk"))
	})
}

func TestAFullDestinationIsNamedAndRefusesOnlyItsOwnTopics(t *testing.T) {
	type cause struct {
		dead   bool
		fields []string
	}
	eachInVirtualTime(t, map[string]cause{
		"a backlog": {}, "delayed messages": {fields: []string{"delay", "1h"}}, "dead letters": {dead: true},
	}, func(t *testing.T, c cause) {
		const limit = 2 * mebibyte
		destination := gatedFile
		wayOut := "relay discard"
		if c.dead {
			destination = fmt.Sprintf("sink: %q", newApp(t, always(422)).URL)
			wayOut = "relay dead discard"
		}
		r := start(t, besideOrders, "max_bytes: 2MiB", destination)
		if c.fields != nil {
			r.touch("open")
		}
		bulk := func(i int) []string {
			_, lines := heavy(i, append(c.fields, "topic", "bulk")...)
			return lines
		}
		accepted, detail := r.fill(bulk)

		s := r.status()
		for _, text := range []string{detail, s.Destinations[0].Full} {
			assert.Contains(t, text, `"bulk"`)
			assert.Contains(t, text, wayOut)
			assert.Contains(t, text, "storage.max_bytes")
		}
		assert.InDelta(t, 0.8, float64(s.Destinations[0].StoredBytes)/limit, 0.15)
		assert.Empty(t, s.Destinations[1].Full)
		require.False(t, s.Storage.Full)

		orders := r.carry(2, nil)
		r.await("the orders", func(s api.Status) bool { return s.Destinations[1].Pending == 0 })
		assert.Equal(t, orders, r.ids("orders"))
		assert.LessOrEqual(t, r.status().Storage.Bytes, int64(limit))

		all := api.Filter{Destination: "bulk"}
		assert.Equal(t, 4*accepted, r.run(r.Discard, all)+r.run(r.DiscardDead, all))
		r.push(bulk(accepted)...)
		assert.Empty(t, r.status().Destinations[0].Full)
	})
}

func TestDeadLettersCountTowardMaxPendingBytes(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, besideOrders, "", fmt.Sprintf("sink: %q, max_pending_bytes: 10000", newApp(t, always(422)).URL))
		next := func(id string) string { return line(id, "topic", "bulk", "data", strings.Repeat("x", 5000)) }
		r.send(next("a"), next("b"))
		assert.EqualValues(t, 10_000, r.awaitCounts(0, 0, 2).DeadBytes)

		for range 2 {
			status, detail := r.offer(next("c"))
			require.Equal(t, http.StatusServiceUnavailable, status)
			for _, text := range []string{detail, r.status().Destinations[0].Full} {
				assert.Contains(t, text, `"bulk"`)
				assert.Contains(t, text, "max_pending_bytes")
				assert.Contains(t, text, "relay dead discard")
			}
			r.send(line("order"))
			r.restart()
		}
		r.run(r.DiscardDead, api.Filter{})
		r.push(next("c"))
	})
}

func TestABacklogThatDrainsToASlowWebhookDoesNotGrowTheDisk(t *testing.T) {
	eachInVirtualTime(t, map[string]int{"no keys": 0, "many keys": 500}, func(t *testing.T, keys int) {
		a := newApp(t, func(id string) int {
			time.Sleep(time.Duration(20+id[len(id)-1]%10*3) * time.Millisecond)
			return 200
		})
		r := start(t, webhook, a.URL, "concurrency: 4")
		ids, lines := series("m", 5000)
		for i := range min(keys, 1) * len(ids) {
			lines[i] = line(ids[i], "key", fmt.Sprint(i%keys))
		}
		r.send(lines...)
		after := func(n uint64) api.Status {
			return r.await("deliveries", func(s api.Status) bool {
				return s.Destinations[0].Delivered >= n && s.Dedupe.Pending == 0
			})
		}
		before := after(10)
		later := after(before.Destinations[0].Delivered + 200)
		deliveries := later.Destinations[0].Delivered - before.Destinations[0].Delivered
		growth := later.Storage.Bytes - before.Storage.Bytes
		assert.Less(t, growth/int64(deliveries), int64(500), "bytes for each, with its history")
	})
}

func TestParkingSmallMessagesAtSeveralDestinationsKeepsToTheCap(t *testing.T) {
	cases := map[string][]string{"delayed": {"delay", "1h"}, "expired": {"expires_in", "1ms"}}
	eachInVirtualTime(t, cases, func(t *testing.T, fields []string) {
		config := quick + "storage: {max_bytes: 512KiB}\ndestinations:"
		for i := range 8 {
			config += fmt.Sprintf("\n  - {name: f%d, sink: 'file://$DIR/f%[1]d'}", i)
		}
		r := start(t, "%s", config)
		r.pause("", true)
		accepted, _ := r.fill(func(i int) []string {
			_, lines := series(fmt.Sprint("m", i, "-"), 100, fields...)
			return lines
		})
		require.NotZero(t, accepted)
		largest := r.watchDisk()
		r.pause("", false)
		time.Sleep(2500 * time.Millisecond) // wait until the node has parked the messages, and measured its index
		assert.LessOrEqual(t, largest(), int64(512<<10)*9/8)
		for _, d := range r.status().Destinations {
			assert.EqualValues(t, 100*accepted, d.Pending+d.Dead)
		}
	})
}

func TestDiscardingAThirdOfAFullNodesDeadLettersMakesRoom(t *testing.T) {
	eachInVirtualTime(t, map[string]func(batch int) bool{
		"the oldest":  func(batch int) bool { return batch < 10 },
		"every third": func(batch int) bool { return batch%3 == 0 },
	}, func(t *testing.T, unwanted func(int) bool) {
		a := newApp(t, always(422))
		r := start(t, webhook+"\nstorage: {max_bytes: 2MiB}", a.URL, "")
		batch := func(i int) []string {
			_, lines := heavy(i, "topic", map[bool]string{true: "junk", false: "orders"}[unwanted(i)])
			return lines
		}
		accepted, _ := r.fill(batch)
		r.awaitCounts(0, 0, uint64(4*accepted))
		largest := r.watchDisk()

		discarded := r.run(r.DiscardDead, api.Filter{Topic: "junk"})
		for i := range 3 {
			r.push(batch(accepted + i)...)
		}
		left := uint64(4*(accepted+3) - discarded)
		r.awaitCounts(0, 0, left)

		a.set(always(200))
		r.run(r.ReplayDead, api.Filter{})
		r.awaitCounts(0, left, 0)
		assert.Len(t, a.got(), int(left))
		assert.LessOrEqual(t, largest(), int64(2*mebibyte)*9/8)
	})
}

func TestBothEndsSayThatAFullDestinationStopsTheLink(t *testing.T) {
	type limit struct{ storage, destination string }
	eachInVirtualTime(t, map[string]limit{
		"max_pending_bytes": {"", ", max_pending_bytes: 100KiB"},
		"storage.max_bytes": {"max_bytes: 1MiB", ""},
	}, func(t *testing.T, c limit) {
		hq := start(t, besideOrders, c.storage, gatedFile+c.destination)
		shop := start(t, link, hq.url(), "")
		var sent []string
		for batch := 0; shop.status().Destinations[0].LastError == ""; batch++ {
			ids, lines := heavy(batch, "topic", "bulk")
			shop.send(lines...)
			sent = append(sent, ids...)
			shop.awaitFirst("an answer", func(d api.Destination) bool { return d.Pending == 0 || d.LastError != "" })
		}
		shop.send(line("behind"))

		says := func(text string) bool {
			return !slices.ContainsFunc([]string{`"bulk"`, "link", "stop", "relay discard"}, func(s string) bool {
				return !strings.Contains(text, s)
			})
		}
		hq.awaitFirst("the cause", func(d api.Destination) bool { return says(d.Full) })
		shop.awaitFirst("the cause", func(d api.Destination) bool { return says(d.LastError) })

		hq.touch("open")
		shop.drain()
		assert.Empty(t, hq.drain().Destinations[0].Full)
		assert.Equal(t, sent, hq.ids("bulk"))
		assert.Equal(t, []string{"behind"}, hq.ids("orders"))
	})
}

func TestAReplayWarnsOfWhatIsNoLongerRetained(t *testing.T) {
	cases := map[string]bool{"the oldest segments are gone": false, "they keep a stuck message": true}
	eachInVirtualTime(t, cases, func(t *testing.T, stuck bool) {
		r := start(t, besideOrders, "max_bytes: 1MiB", gatedFile)
		began := time.Now().Add(-time.Second)
		if stuck {
			r.send(line("held", "topic", "bulk"))
		}
		orders := r.carry(2, nil)
		recent := time.Now().Add(2 * time.Millisecond)
		time.Sleep(time.Until(recent) + time.Millisecond)
		r.push(line("recent"))
		r.await("the orders", func(s api.Status) bool { return s.Destinations[1].Pending == 0 })

		replay := func(since time.Time) api.Result {
			filter := api.Filter{Destination: "orders", Since: since}
			result, err := r.Replay(t.Context(), api.Selection{Filter: filter, DryRun: true})
			require.NoError(t, err)
			return result
		}
		all := replay(began)
		last := replay(recent)
		assert.Less(t, all.Count, len(orders))
		assert.NotEmpty(t, all.Warning)
		assert.Equal(t, 1, last.Count)
		assert.Empty(t, last.Warning)
	})
}
