package node_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
)

func TestLargeMessagesThatAlwaysFailHoldUpNoOthers(t *testing.T) {
	type poison struct {
		status, count, bytes int
		key                  string
	}
	eachInVirtualTime(t, map[string]poison{
		"one gets 502":             {502, 1, 3_000_000, ""},
		"one gets 404":             {404, 1, 3_000_000, ""},
		"many get 503":             {503, 20, 300_000, ""},
		"a long key's head, 502":   {502, 300, 20_000, "k"},
		"a long key of small ones": {404, 5000, 10, "k"},
	}, func(t *testing.T, c poison) {
		a := newApp(t, failing("bad", c.status))
		r := start(t, webhook, a.URL, "")
		fields := []string{"data", strings.Repeat("x", c.bytes)}
		if c.key != "" {
			fields = append(fields, "key", c.key)
		}
		_, bad := series("bad", c.count, fields...)
		r.send(bad...)
		a.awaitCalled(t, 2)
		good, lines := series("good", 100)
		r.send(lines...)
		r.awaitCounts(uint64(c.count), 100, 0)
		assert.ElementsMatch(t, good, a.got())
	})
}

func TestGoodMessagesPassThousandsThatFail(t *testing.T) {
	cases := map[string]bool{"from the same origin": false, "from another origin": true}
	eachInVirtualTime(t, cases, func(t *testing.T, forwarded bool) {
		const bad = 6000
		a := newApp(t, failing("bad", 500))
		r := start(t, webhook, a.URL, "retry: {initial: 200ms, max: 1s}")
		source := r
		if forwarded {
			source = start(t, link, r.url(), "")
		}
		_, lines := series("bad", bad)
		source.send(lines...)
		r.await("the bad ones", func(s api.Status) bool { return s.Accepted == bad })
		good, lines := series("good", 100)
		r.send(lines...)
		r.awaitCounts(bad, 100, 0)
		assert.ElementsMatch(t, good, a.got())
	})
}

func TestRetriesOfSlowFailuresLeaveSlotsForOthers(t *testing.T) {
	const concurrency, bad, slow = 8, 16, 200 * time.Millisecond
	cases := map[string]time.Duration{"a late 500": 0, "a timeout": 2 * slow}
	eachInVirtualTime(t, cases, func(t *testing.T, hang time.Duration) {
		var mu sync.Mutex
		var retries, underWay, most int
		tried := map[string]bool{}
		count := func(id string, change int) {
			mu.Lock()
			defer mu.Unlock()
			if tried[id] {
				retries += max(change, 0)
				underWay += change
				most = max(most, underWay)
			}
			tried[id] = tried[id] || change < 0
		}
		a := newApp(t, func(id string) int {
			if !strings.HasPrefix(id, "bad") {
				return 200
			}
			count(id, 1)
			time.Sleep(slow)
			count(id, -1)
			time.Sleep(hang)
			return 500
		})
		r := start(t, webhook, a.URL, fmt.Sprintf("concurrency: %d, timeout: %s", concurrency, 2*slow))
		_, lines := series("bad", bad)
		r.send(lines...)
		sent := 0
		eventually(t, func() string { return "a round of retries" }, func() bool {
			sent++
			r.send(line(fmt.Sprint("good", sent)))
			mu.Lock()
			defer mu.Unlock()
			return retries >= bad
		})
		r.awaitCounts(bad, uint64(sent), 0)
		mu.Lock()
		defer mu.Unlock()
		assert.Less(t, most, concurrency, "retries under way at once")
	})
}

func TestAWebhookThatFailsEverythingWithAnyStatusIsBackedOffAndReported(t *testing.T) {
	statuses := map[string]int{"410": 410, "405": 405, "500": 500, "522": 522}
	eachInVirtualTime(t, statuses, func(t *testing.T, status int) {
		a := newApp(t, always(status))
		r := start(t, webhook, a.URL, "retry: {initial: 500ms, max: 1m}")
		ids, lines := series("m", 200)
		r.send(lines...)
		d := r.awaitState("backoff")
		assert.Contains(t, d.LastError, fmt.Sprint(status))
		assert.NotEmpty(t, d.Cause)
		assert.NotEmpty(t, d.NextStep)
		time.Sleep(1200 * time.Millisecond) // long enough for each message's own retry timer to end
		assert.LessOrEqual(t, a.called(), 300)

		a.set(always(200))
		require.NoError(t, r.RetryNow(t.Context()))
		assert.Equal(t, "ready", r.awaitCounts(0, 200, 0).State)
		assert.ElementsMatch(t, ids, a.got())
	})
}

func TestStatusSaysThatAWebhookRefusesEverything(t *testing.T) {
	eachInVirtualTime(t, map[string]int{"400": 400, "415": 415}, func(t *testing.T, status int) {
		a := newApp(t, failing("bad", status))
		r := start(t, webhook, a.URL, "concurrency: 1")
		_, bad := series("bad", 19)
		r.send(slices.Insert(slices.Clone(bad[:18]), 9, line("good"))...)
		assert.False(t, r.awaitCounts(0, 1, 18).RefusesEverything, "nine in a row, twice")
		assert.Empty(t, r.status().Warnings)

		r.send(bad[18])
		d := r.awaitCounts(0, 1, 19)
		assert.True(t, d.RefusesEverything)
		assert.Contains(t, d.Cause, fmt.Sprint("status ", status), "the reply's text")
		assert.Contains(t, strings.Join(r.status().Warnings, " "), `"default"`)

		r.send(line("good again"))
		d = r.awaitCounts(0, 2, 19)
		assert.False(t, d.RefusesEverything)
		assert.Empty(t, d.Cause)
		assert.Empty(t, r.status().Warnings)
	})
}

func TestAWebhookThatCouldNotBeReachedIsNoticedBeforeItsTimerEnds(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		addr := worldOf(t).reserve()
		r := start(t, webhook, "http://"+addr+"/hook", patient)
		// Test two outages: one before the webhook's first call, and one after a successful call.
		for outage := range uint64(2) {
			r.send(line(fmt.Sprint("m", outage)))
			r.awaitFirst("a failure", func(d api.Destination) bool { return d.LastError != "" && d.State != "ready" })
			time.Sleep(100 * time.Millisecond) // let any immediate retry finish

			var requests atomic.Int32
			server := serveAt(t, addr, func(http.ResponseWriter, *http.Request) { requests.Add(1) })
			r.awaitCounts(0, outage+1, 0)
			assert.EqualValues(t, 1, requests.Load(), "a probe makes no request")
			server.Close()
			// Let the connection become stale. A failure on a recently used connection would count against the message.
			time.Sleep(600 * time.Millisecond)
		}
	})
}
