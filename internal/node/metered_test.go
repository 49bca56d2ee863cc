package node_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/memfs"
	"github.com/relay/relay/internal/testkit/proxytest"
)

func (r *relay) behindProxy() *proxytest.Proxy {
	return startProxy(r.t, r.Addr().String())
}

func TestPreferFirstLeavesTheSatelliteOnceTheWiFiReturns(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, carrier string) {
		shore := start(t, inbox, "")
		wifi := shore.behindProxy()
		satellite := shore.behindProxy()
		wifi.Set(proxytest.Cut)
		ship := start(t, failover, wifi.URL(), satellite.URL(), carrier+", prefer_first: true")
		other := start(t, failover, wifi.URL(), satellite.URL(), carrier)
		for _, r := range []*relay{ship, other} {
			r.send(line("at sea"))
			assert.Equal(t, satellite.URL(), r.settle().Destinations[0].Target)
		}

		wifi.Set(proxytest.Healthy)
		ship.awaitFirst("the first address, though it is idle", func(d api.Destination) bool {
			return d.Target == wifi.URL()
		})
		assert.Equal(t, satellite.URL(), other.status().Destinations[0].Target, "without prefer_first it stays")
		other.stop()
		airtime := satellite.Carried()
		ids := ship.carry(1, nil)
		ship.settle()
		assert.Less(t, satellite.Carried()-airtime, int64(2<<10))
		assert.Equal(t, append([]string{"at sea", "at sea"}, ids...), shore.ids("inbox"))
	})
}

func (r *relay) awaitSpentBudget() api.Destination {
	r.t.Helper()
	return r.awaitFirst("a spent budget", func(d api.Destination) bool {
		return d.State == "waiting" && strings.Contains(d.Cause, "budget")
	})
}

// sendNoise sends n messages that take about 1 KiB each on the wire, and returns their ids.
func (r *relay) sendNoise(n int) []string {
	ids, lines := series("m", n)
	for i, id := range ids {
		lines[i] = line(id, "data", noise(1600))
	}
	r.send(lines...)
	return ids
}

// overBudget is the largest number of bytes by which a link may exceed its budget in these tests.
const overBudget = 64 << 10

func TestABudgetHoldsThroughRestartsUntilItIsRaised(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, carrier string) {
		const budget = 256 << 10
		shore := start(t, inbox, "")
		path := shore.behindProxy()
		ship := start(t, link, path.URL(), carrier+", budget: 256KiB/month")
		ids := ship.sendNoise(1000)
		d := ship.awaitSpentBudget()
		assert.EqualValues(t, budget, d.Budget.Bytes)
		assert.Less(t, d.Budget.LeftBytes, uint64(overBudget))
		assert.Equal(t, 1, d.Budget.RenewsAt.Day())
		assert.Contains(t, d.NextStep, d.Budget.RenewsAt.Format(time.RFC3339))

		require.NoError(t, ship.RetryNow(t.Context()))
		ship.restart()
		ship.awaitSpentBudget()
		require.NoError(t, ship.reload(link, path.URL(), carrier+", budget: 256KiB/month, timeout: 1m"))
		ship.awaitSpentBudget()
		assert.InDelta(t, budget, path.Carried(), overBudget)

		require.NoError(t, ship.reload(link, path.URL(), carrier+", budget: 4MiB/month"))
		d = ship.settle().Destinations[0]
		assert.Equal(t, ids, shore.ids("inbox"))
		assert.InDelta(t, path.Carried(), d.Budget.Bytes-d.Budget.LeftBytes, overBudget)
	})
}

func TestABudgetHoldsThroughPowerCuts(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, carrier string) {
		const budget = 512 << 10
		shore := start(t, inbox, "")
		disk := memfs.New()
		path := shore.behindProxy()
		ship := prepare(t, disk).startOn(link, path.URL(), carrier+", budget: 512KiB/month, bandwidth: 128KiB")
		ship.sendNoise(1500)
		for cut := int64(100 << 10); cut < budget; cut += 100 << 10 {
			ship.await("traffic", func(s api.Status) bool {
				return path.Carried() > cut || s.Destinations[0].State == "waiting"
			})
			path.Set(proxytest.Cut)
			disk = disk.Crash(memfs.KeepNone)
			ship.halt()
			path.Set(proxytest.Healthy)
			ship.fs = disk
			ship.start()
		}
		ship.awaitSpentBudget()
		assert.LessOrEqual(t, path.Carried(), int64(budget+overBudget))
		assert.NotEmpty(t, shore.ids("inbox"))
	})
}

func TestAMessageLargerThanTheWholeBudgetBlocksNothing(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		shore := start(t, inbox, "")
		ship := start(t, link, shore.url(), "budget: 100KiB/day")
		ship.send(line("video", "data", noise(400<<10)), line("alarm"))
		ship.awaitCounts(0, 1, 1)
		assert.Equal(t, map[string]string{"video": api.TooLarge}, ship.reasons())
	})
}

func TestKeepLatestSendsOnlyTheNewestOfEachKey(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, carrier string) {
		shore := start(t, inbox, "")
		ship := start(t, link, shore.url(), carrier+", keep: latest, "+gated)
		ship.send(
			line("a1", "key", "a"),
			line("plain1"),
			line("b1", "key", "b"),
			line("a2", "key", "a"),
			line("plain2"),
		)
		ship.send(line("other topic", "key", "a", "topic", "refunds"))
		ship.restart()
		ship.send(line("a3", "key", "a"))
		ship.awaitMessage("a2", "superseded")
		ship.touch("open")
		d := ship.settle().Destinations[0]
		assert.Equal(t, []string{"plain1", "b1", "plain2", "other topic", "a3"}, shore.ids("inbox"))
		assert.Equal(t, []uint64{5, 2}, []uint64{d.Delivered, d.Superseded})
		ship.awaitMessage("a1", "superseded")
	})
}

func TestKeepLatestNeverResendsAnOldValue(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, carrier string) {
		shore := reserve(t).startOn(inbox, gated)
		ship := start(t, link, shore.url(), carrier+", keep: latest")
		for i, line := range []string{line("old", "key", "a"), line("only", "key", "b"), line("new", "key", "a")} {
			ship.send(line)
			ship.awaitForwarded(i + 1)
		}
		ship.stop()
		shore.wipe()
		shore.touch("open")
		shore.start()
		ship.start()
		ship.settle()
		assert.Equal(t, []string{"only", "new"}, shore.ids("inbox"))
		ship.awaitMessage("old", "superseded")
	})
}

func TestTheFirstNodeHearsThatAHopSupersededItsMessage(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		shore := start(t, inbox, "")
		ship := start(t, link, shore.url(), "keep: latest, "+gated)
		engine := start(t, link+"\nname: engine", ship.url(), "")
		pump := start(t, link+"\nname: pump", ship.url(), "")
		pump.send(line("another origin", "key", "k"))
		pump.awaitForwarded(1)
		engine.send(line("old", "key", "k"), line("new", "key", "k"))
		engine.awaitMessage("old", "superseded")
		ship.touch("open")
		engine.awaitMessage("new", "delivered")
		assert.Equal(t, []string{"another origin", "new"}, shore.ids("inbox"))
	})
}

func TestARateMayBeByTheMinuteOrTheHour(t *testing.T) {
	cases := map[string][2]string{"minute": {"rate: 1/m", "a minute"}, "hour": {"rate: 3/h", "3 messages an hour"}}
	eachInVirtualTime(t, cases, func(t *testing.T, c [2]string) {
		rate := c[0]
		words := c[1]
		shore := start(t, inbox, "")
		a := newApp(t, always(http.StatusOK))
		for _, r := range []*relay{start(t, link, shore.url(), rate), start(t, webhook, a.URL, rate)} {
			r.send(line("a"), line("b"), line("c"), line("d"))
			r.awaitCounts(3, 1, 0)
			r.awaitCause(words)
		}
		assert.Equal(t, []string{"a", "a"}, slices.Concat(shore.ids("inbox"), a.got()))
	})
}

func TestAReplayedDeadLetterSupersedesNothingAtAHop(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		shore := start(t, inbox, "")
		ship := start(t, link, shore.url(), "keep: latest, "+gated)
		engine := start(t, link, ship.url(), "")
		engine.pause("", true)
		engine.send(line("old", "key", "k"), line("new", "key", "k"))
		engine.run(engine.AddDead, api.Filter{ID: "old"})
		engine.run(engine.ReplayDead, api.Filter{})
		engine.pause("", false)
		engine.awaitForwarded(2)
		ship.touch("open")
		engine.settle()
		assert.Contains(t, shore.ids("inbox"), "new")
	})
}
