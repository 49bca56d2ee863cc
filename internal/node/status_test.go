package node_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/redistest"
)

func (r *relay) awaitCause(text string) {
	r.t.Helper()
	d := r.awaitFirst("the cause "+text, func(d api.Destination) bool { return strings.Contains(d.Cause, text) })
	assert.Equal(r.t, "ready", d.State)
	assert.NotEmpty(r.t, d.NextStep)
}

func TestStatusNamesASendThatHangs(t *testing.T) {
	eachInVirtualTime(t, map[string]string{"webhook": webhook, "link": link}, func(t *testing.T, config string) {
		a := newApp(t, func(string) int { <-t.Context().Done(); return 200 })
		r := start(t, config, a.URL, "timeout: 1m")
		r.send(line("m"))
		r.awaitCause("no answer")
	})
}

func TestStatusNamesADedupeThatHangs(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	r := start(t, member, "file://$DIR/inbox", "", redis.URL())
	redis.Freeze()
	r.send(line("m"))
	r.awaitCause("Dedupe has given no answer")
	redis.Thaw()
	assert.Empty(t, r.awaitCounts(0, 1, 0).Cause)
}

func TestStatusNamesACheckThatHangs(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, func(string) int { <-t.Context().Done(); return 200 })
		r := start(t, inbox, "health: {timeout: 1m}, send_when: {http: '"+a.URL+"'}")
		r.send(line("m"))
		r.awaitCause("send_when has not answered")
	})
}

func TestStatusNamesTheRate(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		for _, sink := range []string{"file://$DIR/inbox", newApp(t, always(200)).URL} {
			r := start(t, webhook, sink, "rate: 0.01")
			r.send(line("a"), line("b"))
			r.awaitCause("rate")
		}
	})
}

func TestStatusNamesTheBandwidth(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := start(t, inbox, "")
		shop := start(t, link, hq.url(), "bandwidth: 8KiB")
		shop.send(line("m", "data", noise(260_000)))
		shop.awaitCause("bandwidth")
	})
}

func TestStatusNamesADelay(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, inbox, "")
		r.send(line("m", "delay", "1h"))
		r.awaitCause("Relay-Delay")
	})
}

func TestCountsKeepWhatWasDeliveredPastAnUnfinishedCall(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, func(id string) int {
			if id == "stuck" {
				<-t.Context().Done()
			}
			return 200
		})
		r := start(t, webhook, a.URL, "timeout: 1m")
		_, lines := series("m", 10)
		r.send(append([]string{line("stuck")}, lines...)...)
		r.awaitCounts(1, 10, 0)
		require.NoError(t, r.SetPaused(t.Context(), "", true))
		r.restart()
		r.awaitCounts(1, 10, 0)

		a.set(always(200))
		require.NoError(t, r.SetPaused(t.Context(), "", false))
		r.awaitCounts(0, 11, 0)
		assert.Len(t, a.got(), 11)
	})
}

func TestStatusAgesAFailingMessageFromItsArrival(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, always(500))
		r := start(t, webhook, a.URL, "")
		require.NoError(t, r.SetPaused(t.Context(), "", true))
		r.send(line("failing"), line("later", "delay", "1d"))
		before := r.awaitFirst("some age", func(d api.Destination) bool { return d.OldestPendingSeconds > 0.5 })
		require.NoError(t, r.SetPaused(t.Context(), "", false))
		after := r.awaitFirst("both to be parked", func(d api.Destination) bool {
			return d.Retrying == 1 && d.Delayed == 1 && a.called() > 1
		})
		assert.GreaterOrEqual(t, after.OldestPendingSeconds, before.OldestPendingSeconds)
	})
}

func TestStatusShowsAFailedHeartbeat(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := start(t, inbox+"\nauth: {token: the-right-token-0123456789}", "")
		shop := start(t, link+"\nheartbeat: 50ms", hq.url(), "")
		s := shop.await("a warning", func(s api.Status) bool { return len(s.Warnings) > 0 })
		assert.Contains(t, s.Destinations[0].LastError, "401")
		assert.Equal(t, "ready", s.Destinations[0].State)

		require.NoError(t, hq.reload(inbox, ""))
		shop.await("no warning", func(s api.Status) bool {
			return len(s.Warnings) == 0 && s.Destinations[0].LastError == ""
		})
	})
}

func TestStatusSaysThatARelaySendsToItself(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := start(t, inbox, "")
		shop := start(t, link, hq.url(), "")
		require.NoError(t, shop.reload(link, shop.url(), ""))
		shop.send(line("m"))
		s := shop.await("an error", func(s api.Status) bool {
			return s.Destinations[0].LastError != "" || s.Accepted > 1
		})
		assert.Contains(t, s.Destinations[0].LastError, "sending to itself")
		assert.EqualValues(t, 1, s.Accepted)

		require.NoError(t, shop.reload(link, hq.url(), ""))
		shop.drain()
		hq.drain()
		assert.Equal(t, []string{"m"}, hq.ids("inbox"))
	})
}
