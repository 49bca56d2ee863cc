package node_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/proxytest"
)

const keepsTen = "max_pending_bytes: 1000, when_full: drop_oldest"

// record sends n readings of 100 bytes, one at a time, and returns their ids.
func (r *relay) record(prefix string, n int, fields ...string) []string {
	ids, lines := series(prefix, n, append(fields, "data", strings.Repeat("x", 100))...)
	for _, text := range lines {
		r.send(text)
	}
	time.Sleep(longEnough)
	return ids
}

func TestEachKindOfDestinationKeepsItsNewestMessages(t *testing.T) {
	// Each function starts a node whose destination is down. mend returns what has arrived once it is up.
	type kind func(t *testing.T) (r *relay, mend func() []string)
	eachInVirtualTime(t, map[string]kind{
		"link": func(t *testing.T) (*relay, func() []string) {
			shore := reserve(t)
			r := start(t, link, shore.url(), keepsTen)
			return r, func() []string {
				shore.startOn(inbox, "")
				r.settle()
				return shore.ids("inbox")
			}
		},
		"file": func(t *testing.T) (*relay, func() []string) {
			r := start(t, inbox, keepsTen)
			r.pause("", true)
			return r, func() []string {
				r.pause("", false)
				r.drain()
				return r.ids("inbox")
			}
		},
		"webhook": func(t *testing.T) (*relay, func() []string) {
			a := newApp(t, always(503))
			r := start(t, webhook, a.URL, keepsTen)
			return r, func() []string {
				a.set(always(200))
				r.drain()
				return a.got()
			}
		},
		"sites": func(t *testing.T) (*relay, func() []string) {
			hq := startHeadOffice(t, ", "+keepsTen, "")
			invite := hq.invite("store-1")
			return hq, func() []string {
				shop := startShop(t, both, invite)
				hq.settle()
				return shop.ids("till")
			}
		},
	}, func(t *testing.T, start kind) {
		r, mend := start(t)
		ids := r.record("m", 50, "topic", "prices.set")
		r.restart()
		d := r.status().Destinations[0]
		assert.Equal(t, []uint64{10, 40}, []uint64{d.Pending, d.Dropped})
		assert.Empty(t, d.Full)
		assert.ElementsMatch(t, ids[40:], mend())
	})
}

func TestExpiredDeadLettersAreDroppedFirst(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, link, reserve(t).url(), keepsTen)
		r.record("old", 4, "expires_in", "1s")
		r.awaitDead(4)
		r.record("new", 9)
		assert.EqualValues(t, 3, r.awaitCounts(9, 0, 1).Dropped)
	})
}

func TestTheSenderOfADroppedMessageHearsThatItWasDiscarded(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		shore := start(t, inbox, keepsTen)
		shore.pause("", true)
		ship := start(t, link, shore.url(), "")
		ship.record("m", 12)
		ship.awaitMessage("m0", "discarded")
		ship.awaitLink(linkCounts{forwarded: 10})
	})
}

func TestABoxRecordsForEverInBoundedRoom(t *testing.T) {
	limits := map[string]string{"its own limit": "100KiB", "the storage's limit": "1GiB"}
	eachInVirtualTime(t, limits, func(t *testing.T, limit string) {
		const config = link + "\nstorage: {max_bytes: 512KiB}"
		r := start(t, config, reserve(t).url(), "when_full: drop_oldest, max_pending_bytes: "+limit)
		for i := range 600 {
			r.send(line(fmt.Sprint(i), "data", noise(5000)))
			time.Sleep(100 * time.Millisecond)
		}
		s := r.status()
		assert.LessOrEqual(t, s.Storage.Bytes, int64(512<<10))
		assert.EqualValues(t, 600, s.Destinations[0].Pending+s.Destinations[0].Dropped)
		require.Len(t, r.search(api.Filter{ID: "599", State: api.Pending}), 1)
	})
}

func TestDropsBesideASlowLinkRepeatAndReorderNothing(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, carrier string) {
		shore := start(t, inbox, "")
		proxy := slowProxy(t, shore.Addr().String(), 1000)
		ship := start(t, link, proxy.URL(), carrier+", max_pending_bytes: 2KiB, when_full: drop_oldest")
		ids, _ := series("m", 500)
		for _, id := range ids {
			ship.send(line(id, "data", noise(200)))
			time.Sleep(20 * time.Millisecond)
		}
		d := ship.settle().Destinations[0]

		got := shore.ids("inbox")
		assert.Equal(t, slices.DeleteFunc(ids, func(id string) bool { return !slices.Contains(got, id) }), got)
		assert.Positive(t, d.Dropped)
		assert.EqualValues(t, 500, len(got)+int(d.Dropped))
	})
}

func TestAnUnmeteredAddressSpendsNoBudgetAndOutlastsIt(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, carrier string) {
		shore := start(t, inbox, "")
		wifi := shore.behindProxy()
		satellite := shore.behindProxy()
		keys := fmt.Sprintf("%s, prefer_first: true, budget: 40KiB/day, bandwidth: 4KiB, unmetered: [%q]",
			carrier, strings.TrimPrefix(wifi.URL(), "http://"))
		ship := start(t, failover, wifi.URL(), satellite.URL(), keys)
		began := time.Now()
		ship.sendNoise(200)
		assert.InDelta(t, 40<<10, ship.settle().Destinations[0].Budget.LeftBytes, 1<<10)
		assert.Less(t, time.Since(began), 10*time.Second, "bandwidth does not apply")

		wifi.Set(proxytest.Cut)
		for i := range 200 {
			ship.send(line(fmt.Sprint("at sea ", i), "data", noise(1600)))
		}
		ship.awaitFirst("a spent budget", func(d api.Destination) bool { return strings.Contains(d.Cause, "budget") })
		time.Sleep(time.Minute)
		assert.LessOrEqual(t, satellite.Carried(), int64(40<<10+overBudget))

		wifi.Set(proxytest.Healthy)
		ship.settle()
		assert.Len(t, shore.ids("inbox"), 400)
	})
}
