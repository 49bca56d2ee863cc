package node_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
)

const webhook = quick + "destinations: [{sink: %q, %s}]"

func TestEveryKeyStaysInOrderWhenCallsFailAtRandom(t *testing.T) {
	eachInVirtualTime(t, map[string]int{"500": 500, "503": 503}, func(t *testing.T, status int) {
		a := newApp(t, func(string) int {
			if rand.IntN(10) == 0 {
				return status
			}
			return 200
		})
		r := start(t, webhook, a.URL, "")
		want := map[string][]string{}
		for round := range 10 {
			var lines []string
			for i := range 100 {
				key := fmt.Sprint("k", rand.IntN(20))
				id := fmt.Sprintf("%s/%d/%d", key, round, i)
				want[key] = append(want[key], id)
				lines = append(lines, line(id, "key", key))
			}
			r.send(lines...)
			if round == 5 {
				r.restart()
			}
		}
		r.awaitCounts(0, 1000, 0)

		got := map[string][]string{}
		for _, id := range a.got() {
			key, _, _ := strings.Cut(id, "/")
			got[key] = append(got[key], id)
		}
		assert.Equal(t, want, got)
	})
}

func TestGoodMessagesPassOnesThatAlwaysFail(t *testing.T) {
	eachInVirtualTime(t, map[string]int{"500": 500, "404": 404}, func(t *testing.T, status int) {
		a := newApp(t, failing("bad", status))
		r := start(t, webhook, a.URL, "")
		_, bad := series("bad", 100)
		ids, good := series("good", 1000)
		r.send(slices.Concat(bad, good)...)
		r.awaitCounts(100, 1000, 0)
		assert.ElementsMatch(t, ids, a.got())

		a.set(always(200))
		r.awaitCounts(0, 1100, 0)
	})
}

func TestASlowKeyHoldsUpNoOther(t *testing.T) {
	delays := map[string]time.Duration{"slow": 50 * time.Millisecond, "hung": 2 * time.Second}
	eachInVirtualTime(t, delays, func(t *testing.T, delay time.Duration) {
		a := newApp(t, func(id string) int {
			if strings.HasPrefix(id, "slow") {
				time.Sleep(delay)
			}
			return 200
		})
		r := start(t, webhook, a.URL, "timeout: 1s")
		// Send more messages than the node keeps in memory for one webhook.
		slow, lines := series("slow", 5000, "key", "slow")
		r.send(append(lines, line("other"))...)
		eventually(t, t.Name, func() bool { return slices.Contains(a.got(), "other") })

		// Check the order only if no call timed out. A call that timed out may still arrive later, out of order.
		if delay < time.Second {
			a.set(always(200))
			r.awaitCounts(0, 5001, 0)
			assert.Equal(t, slow, slices.DeleteFunc(a.got(), func(id string) bool { return id == "other" }))
		}
	})
}

func TestAWebhookThatIsDownParksNothing(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, always(503))
		r := start(t, webhook, a.URL, "")
		_, lines := series("m", 200)
		r.send(lines...)
		d := r.awaitFirst("five failures", func(d api.Destination) bool { return d.Failures >= 5 })
		assert.Equal(t, []uint64{200, 0, 0}, []uint64{d.Pending, d.Retrying, d.Dead})
		assert.Contains(t, d.LastError, "503")
		assert.Less(t, a.called(), 100, "after the first calls, one trial at a time")

		a.set(always(200))
		r.awaitCounts(0, 200, 0)
	})
}

func TestAWebhookThatFailsEverythingIsBackedOff(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, always(500))
		r := start(t, webhook, a.URL, "")
		_, lines := series("m", 3000)
		r.send(lines...)
		d := r.awaitFirst("a backoff", func(d api.Destination) bool { return d.Failures >= 3 })
		assert.Less(t, d.Retrying, uint64(1000), "most have not been called")
		assert.Contains(t, d.Cause, "fails everything")

		a.set(always(200))
		r.awaitCounts(0, 3000, 0)
	})
}

func TestADeadLetterHoldsItsKeyUntilItIsReplayed(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, failing("a0", 422))
		r := start(t, webhook, a.URL, "")
		ids, lines := series("a", 3, "key", "a")
		r.send(append(lines[:2:2], line("b", "key", "b"))...)
		r.awaitCounts(1, 1, 1)
		r.restart()
		r.send(lines[2])
		d := r.awaitFirst("two behind the key", func(d api.Destination) bool { return d.Retrying == 2 })
		assert.Contains(t, d.Cause, "dead letter holds back 2 messages")
		assert.Equal(t, map[string]string{"a0": api.Refused}, r.reasons())

		a.set(always(200))
		assert.Equal(t, 1, r.run(r.ReplayDead, api.Filter{}))
		r.awaitCounts(0, 4, 0)
		assert.Equal(t, append([]string{"b"}, ids...), a.got())
	})
}

func TestDiscardingADeadLetterFreesItsKey(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, failing("a0", 400))
		r := start(t, webhook, a.URL, "")
		ids, lines := series("a", 3, "key", "a")
		r.send(lines...)
		r.awaitCounts(2, 0, 1)
		assert.Equal(t, 1, r.run(r.DiscardDead, api.Filter{ID: "a0"}))
		r.awaitCounts(0, 2, 0)
		assert.Equal(t, ids[1:], a.got())
	})
}

func TestOnDeadContinueLetsTheKeyGoOn(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, failing("a0", 500))
		r := start(t, webhook, a.URL, "on_dead: continue, retry: {max_attempts: 3}")
		ids, lines := series("a", 3, "key", "a")
		r.send(lines...)
		r.awaitCounts(0, 2, 1)
		assert.Equal(t, ids[1:], a.got())
		assert.Equal(t, 5, a.called())

		dead := r.search(api.Filter{ID: "a0"})
		require.Len(t, dead, 1)
		assert.Equal(t, api.Attempts, dead[0].Reason)
		require.Len(t, dead[0].History, 3)
		assert.Equal(t, "status 500", dead[0].History[2].Reply)
	})
}

func TestRetryOffHoldsAWebhook(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, always(500))
		r := start(t, webhook, a.URL, "")
		require.NoError(t, r.SetRetry(t.Context(), false))
		r.send(line("m"))
		r.awaitState("held")
		assert.Equal(t, 1, a.called())

		require.NoError(t, r.RetryNow(t.Context()))
		d := r.awaitFirst("a second failure", func(d api.Destination) bool { return d.Failures == 2 })
		assert.Equal(t, "held", d.State)

		a.set(always(200))
		require.NoError(t, r.SetRetry(t.Context(), true))
		r.awaitCounts(0, 1, 0)
		assert.Equal(t, 3, a.called())
	})
}

func TestRetryNowEndsAMessagesOwnWait(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, always(500))
		r := start(t, webhook, a.URL, "retry: {initial: 1h, max: 1h}")
		r.send(line("m"))
		d := r.awaitFirst("a parked message", func(d api.Destination) bool { return d.Retrying == 1 })
		assert.Greater(t, time.Until(*d.NextAttemptAt), 30*time.Minute)

		a.set(always(200))
		require.NoError(t, r.RetryNow(t.Context()))
		r.awaitCounts(0, 1, 0)
		found := r.search(api.Filter{ID: "m"})
		require.Len(t, found, 1)
		assert.Equal(t, api.Delivered, found[0].State)
		assert.Equal(t, 2, found[0].Attempts)
	})
}

func TestStopWhenEndsRetries(t *testing.T) {
	eachInVirtualTime(t, map[string]int{"500": 500, "503": 503}, func(t *testing.T, status int) {
		a := newApp(t, always(status))
		r := start(t, webhook, a.URL, "stop_when: {file: $DIR/stop}")
		_, lines := series("m", 50)
		r.send(lines...)
		eventually(t, t.Name, func() bool { return a.called() > 0 })
		r.touch("stop")
		r.awaitCounts(0, 0, 50)
		assert.Equal(t, api.Stopped, r.reasons()["m49"])

		a.set(always(200))
		r.send(line("fresh"))
		r.awaitCounts(0, 1, 50)
	})
}

func TestConcurrencyIsReachedAndNotPassed(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		var calling atomic.Int32
		release := make(chan struct{})
		a := newApp(t, func(string) int {
			defer calling.Add(-1)
			assert.LessOrEqual(t, calling.Add(1), int32(4))
			<-release
			return 200
		})
		r := start(t, webhook, a.URL, "concurrency: 4")
		_, lines := series("m", 100)
		r.send(lines...)
		eventually(t, t.Name, func() bool { return calling.Load() == 4 })
		close(release)
		r.awaitCounts(0, 100, 0)
	})
}

func TestRetryAfterPausesTheWebhook(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "600")
			w.WriteHeader(http.StatusTooManyRequests)
		})
		r := start(t, webhook, a.URL, "")
		r.send(line("m"))
		assert.Greater(t, time.Until(*r.awaitState("backoff").NextAttemptAt), 9*time.Minute)
	})
}

func TestASlowKeyOfLargeMessagesHoldsUpNoOther(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, func(string) int {
			time.Sleep(100 * time.Millisecond)
			return 200
		})
		r := start(t, webhook, a.URL, "")
		_, lines := series("slow", 800, "key", "slow", "data", strings.Repeat("x", 16<<10))
		r.send(append(lines, line("other"))...)
		eventually(t, t.Name, func() bool { return slices.Contains(a.got(), "other") })
	})
}

func TestAnEarlierRetryNowDoesNotOutlastRetryOff(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, always(500))
		r := start(t, webhook, a.URL, "retry: {initial: 500ms, max: 500ms}")
		r.send(line("m"))
		r.awaitFirst("a parked message", func(d api.Destination) bool { return d.Retrying == 1 })
		require.NoError(t, r.RetryNow(t.Context()))
		eventually(t, t.Name, func() bool { return a.called() > 1 })
		require.NoError(t, r.SetRetry(t.Context(), false))
		time.Sleep(100 * time.Millisecond) // let any call that was under way finish
		calls := a.called()
		time.Sleep(longEnough)
		assert.Equal(t, calls, a.called())
	})
}
