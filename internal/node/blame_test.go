package node_test

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
)

// patient is a config that makes every retry delay an hour. A test that uses it fails if the node waits for a retry
// timer.
const patient = "retry: {initial: 1h, max: 1h}"

func TestOneMessageThatGetsA404DoesNotBackOffAWorkingWebhook(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, failing("gone", 404))
		// The rate limit spaces out the calls, so that only one call is under way at a time.
		r := start(t, webhook, a.URL, patient+", rate: 10")
		_, lines := series("m", 8)
		r.send(slices.Insert(lines, 4, line("gone"))...)
		r.awaitFirst("the rest to pass", func(d api.Destination) bool { return d.Delivered == 8 && d.Retrying == 1 })
	})
}

func TestAParkedMessageThatFailsAsBeforeBacksOffNothing(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, failing("gone", 404))
		r := start(t, webhook, a.URL, "")
		r.send(line("gone"), line("m0"))
		for i := 0; r.status().Destinations[0].Retrying == 0; i++ {
			r.send(line(fmt.Sprint("more", i)))
			calls := a.called()
			eventually(t, t.Name, func() bool { return a.called() > calls })
		}
		require.NoError(t, r.reload(webhook, a.URL, patient))
		for range 3 {
			calls := a.called()
			eventually(t, t.Name, func() bool { return r.RetryNow(t.Context()) == nil && a.called() > calls })
		}
		r.send(line("last"))
		eventually(t, t.Name, func() bool { return slices.Contains(a.got(), "last") })
	})
}

func TestAnUntriedMessageIsTheNextTrial(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, failing("gone", 404))
		r := start(t, webhook, a.URL, patient)
		require.NoError(t, r.SetPaused(t.Context(), "", true))
		_, lines := series("gone", 30)
		r.send(lines...)
		require.NoError(t, r.SetPaused(t.Context(), "", false))
		r.awaitState("backoff")
		r.send(line("good"), line("marker", "delay", "1h"))
		r.awaitFirst("both to be read", func(d api.Destination) bool { return d.Delayed == 1 })
		require.NoError(t, r.RetryNow(t.Context()))
		eventually(t, t.Name, func() bool { return len(a.got()) == 1 })
	})
}

func TestAttemptsAreCountedAcrossRestarts(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, always(503))
		r := start(t, webhook, a.URL, "retry: {initial: 1h, max: 1h, max_attempts: 3}")
		r.send(line("m", "key", "k"), line("behind", "key", "k"))
		for attempts := 1; attempts < 3; attempts++ {
			r.awaitState("backoff")
			assert.Equal(t, attempts, r.search(api.Filter{Key: "k"})[0].Attempts)
			r.restart()
		}
		r.awaitCounts(1, 0, 1)
		assert.Equal(t, 3, a.called())

		require.NoError(t, r.RetryNow(t.Context()))
		d := r.awaitFirst("the true cause", func(d api.Destination) bool {
			return d.NextAttemptAt == nil && d.Retrying == 1
		})
		assert.Contains(t, d.Cause, "A dead letter holds back")
	})
}

func TestRetryNowCancelsNoCall(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		var healed atomic.Bool
		a := newApp(t, func(id string) int {
			if id == "slow" {
				<-t.Context().Done()
			}
			return map[bool]int{true: 200, false: 500}[healed.Load()]
		})
		r := start(t, webhook, a.URL, patient+", timeout: 1m")
		r.send(line("slow"), line("bad"))
		r.awaitFirst("a retry", func(d api.Destination) bool { return d.Retrying == 1 && a.called() == 2 })
		healed.Store(true)
		require.NoError(t, r.RetryNow(t.Context()))
		r.send(line("after"))
		r.awaitCounts(1, 2, 0)
		assert.Equal(t, 4, a.called())
	})
}

func TestOnDeadContinueFreesTheKeysThatWereHeld(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, failing("bad", 400))
		r := start(t, webhook, a.URL, "")
		r.send(line("bad", "key", "k"), line("a", "key", "k"), line("b", "key", "k"))
		r.awaitFirst("a held key", func(d api.Destination) bool { return d.Retrying == 2 })
		require.NoError(t, r.reload(webhook, a.URL, "on_dead: continue"))
		r.awaitCounts(0, 2, 1)
		assert.Equal(t, []string{"a", "b"}, a.got())
	})
}

func TestRetryOffHoldsOnlyWhatFailed(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, func(id string) int { return map[string]int{"failing": 500, "refused": 400}[id] })
		r := start(t, webhook, a.URL, patient)
		r.send(line("failing"), line("refused", "key", "k"))
		r.awaitFirst("both to be parked", func(d api.Destination) bool { return d.Retrying == 1 && d.Dead == 1 })
		require.NoError(t, r.RetryNow(t.Context()))
		// Wait for the second failure before turning retries off. A failure while retries are off would put the
		// destination in the state "held".
		eventually(t, t.Name, func() bool { return r.search(api.Filter{ID: "failing"})[0].Attempts == 2 })
		require.NoError(t, r.reload(webhook, a.URL, "retry: {enabled: false}"))
		a.set(always(200))
		r.run(r.ReplayDead, api.Filter{ID: "refused"})
		eventually(t, t.Name, func() bool { return slices.Contains(a.got(), "refused") })
	})
}

func TestExpiryEndsAWaitThatWouldOutlastIt(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, always(500))
		r := start(t, webhook, a.URL, patient)
		r.send(line("failing", "expires_in", "1s"), line("delayed", "delay", "1h", "expires_in", "1m"))
		r.awaitCounts(0, 0, 2)
		assert.Equal(t, map[string]string{"failing": api.Expired, "delayed": api.Expired}, r.reasons())
	})
}

func TestEqualDelaysKeepTheirOrder(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, inbox, "")
		ids, lines := series("m", 300, "delay", "5s")
		for _, l := range lines {
			r.send(l)
		}
		r.drain()
		assert.Equal(t, ids, r.ids("inbox"))
	})
}

func TestParkedMessagesBackOffAWebhookThatIsDown(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, failing("bad", 503))
		r := start(t, webhook, a.URL, "rate: 10")
		r.send(line("m0"), line("bad"), line("m1"), line("m2"), line("m3"))
		r.awaitFirst("a parked message", func(d api.Destination) bool { return d.Delivered == 4 })
		r.awaitFirst("a growing backoff", func(d api.Destination) bool { return d.Failures > 2 })
	})
}

func TestACancelledCallIsNoFailure(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, func(string) int { <-t.Context().Done(); return 200 })
		r := start(t, webhook, a.URL, "timeout: 1m")
		r.send(line("m"))
		eventually(t, t.Name, func() bool { return a.called() == 1 })
		require.NoError(t, r.SetPaused(t.Context(), "", true))
		r.restart()
		assert.Zero(t, r.search(api.Filter{})[0].Attempts)
	})
}

func TestAReplayDropsTheExpiryOfADeadLetterThatHoldsItsKey(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, always(400))
		r := start(t, webhook, a.URL, "")
		r.send(line("first", "key", "k", "expires_in", "2s"), line("second", "key", "k"))
		r.awaitCounts(1, 0, 1)
		r.awaitFirst("the expiry", func(d api.Destination) bool { return d.OldestPendingSeconds > 2 })
		a.set(always(200))
		r.run(r.ReplayDead, api.Filter{ID: "first"})
		r.drain()
		assert.Equal(t, []string{"first", "second"}, a.got())
	})
}
