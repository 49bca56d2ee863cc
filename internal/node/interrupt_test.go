package node_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
)

func TestCallsUnderWayFinish(t *testing.T) {
	other := api.Filter{ID: "other"}
	eachInVirtualTime(t, map[string]func(r *relay, url string){
		"a new token": func(r *relay, url string) { require.NoError(r.t, r.reload(webhook, url, "token: second")) },
		"a new path": func(r *relay, url string) {
			require.NoError(r.t, r.reload(webhook, url+"/v2", "token: first"))
		},
		"a discard":     func(r *relay, _ string) { assert.Equal(r.t, 1, r.run(r.Discard, other)) },
		"a dead letter": func(r *relay, _ string) { assert.Equal(r.t, 1, r.run(r.AddDead, other)) },
		"a restart":     func(r *relay, _ string) { r.restart() },
	}, func(t *testing.T, interrupt func(*relay, string)) {
		answer, release := context.WithCancel(t.Context())
		defer release()
		a := newApp(t, func(string) int {
			<-answer.Done()
			return 200
		})
		r := start(t, webhook, a.URL, "token: first")
		_, lines := series("m", 10)
		r.send(append(lines, line("other", "delay", "1h"))...)
		a.awaitCalled(t, 10)

		time.AfterFunc(2*time.Second, release)
		interrupt(r, a.URL)
		r.awaitFirst("ten deliveries", func(d api.Destination) bool { return d.Delivered == 10 })
		assert.Equal(t, 10, a.called())
	})
}

func TestRetryAfterOutlastsAReloadAndARestart(t *testing.T) {
	type interruption struct {
		status int
		do     func(r *relay, url string)
	}
	eachInVirtualTime(t, map[string]interruption{
		"a 429 and a new token": {
			429,
			func(r *relay, url string) { require.NoError(r.t, r.reload(webhook, url, "token: second")) },
		},
		"a 503 and a restart": {503, func(r *relay, _ string) { r.restart() }},
		"a 429 and two restarts": {429, func(r *relay, _ string) {
			r.restart()
			r.restart()
		}},
	}, func(t *testing.T, c interruption) {
		var calls atomic.Int32
		server := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			if calls.Add(1) == 1 {
				w.Header().Set("Retry-After", "600")
				w.WriteHeader(c.status)
			}
		})
		r := start(t, webhook, server.URL, "token: first")
		r.send(line("m"))
		r.awaitState("backoff")

		c.do(r, server.URL)
		r.send(line("next"))
		time.Sleep(longEnough)
		require.EqualValues(t, 1, calls.Load())
		d := r.awaitState("backoff")
		require.NotNil(t, d.NextAttemptAt)
		assert.InDelta(t, 630, time.Until(*d.NextAttemptAt).Seconds(), 90, "jitter adds up to a fifth")

		require.NoError(t, r.RetryNow(t.Context()))
		r.awaitCounts(0, 2, 0)
	})
}

// seldomChecked is config text that keeps a destination from sending while the file "closed" exists. The health
// interval is an hour, so the node's timer does not notice the file during a test.
const seldomChecked = "health: {interval: 1h}, send_when: {not: {file: '$DIR/closed'}}"

// awaitStandstill creates the file "closed", which makes the destination's send_when condition false. It then checks
// that the destination stops sending. The given function returns how much has been sent.
func (r *relay) awaitStandstill(sent func() int64) {
	r.t.Helper()
	r.touch("closed")
	d := r.awaitFirst("the condition", func(d api.Destination) bool { return d.State == "waiting" || d.Pending == 0 })
	require.NotZero(r.t, d.Pending, "the whole backlog was sent")
	time.Sleep(300 * time.Millisecond) // let the sends that are under way finish
	before := sent()
	time.Sleep(longEnough)
	assert.Equal(r.t, before, sent())
}

func TestALinkStopsInMidBatchWhenSendWhenTurnsFalse(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := start(t, inbox, "")
		path := startProxy(t, hq.Addr().String())
		shop := start(t, link, path.URL(), "bandwidth: 100KiB, "+seldomChecked)
		shop.send(line("large", "data", noise(mebibyte)), line("small"))
		eventually(t, t.Name, func() bool { return path.Carried() > 20<<10 })
		shop.awaitStandstill(path.Carried)
		assert.Empty(t, hq.ids("inbox"))

		require.NoError(t, shop.reload(link, path.URL(), ""))
		shop.drain()
		assert.EqualValues(t, 2, hq.drain().Accepted)
		assert.Equal(t, []string{"large", "small"}, hq.ids("inbox"))
	})
}

func TestASinkStopsUnderABacklogWhenSendWhenTurnsFalse(t *testing.T) {
	eachInVirtualTime(t, map[string]bool{"a webhook": true, "a file": false}, func(t *testing.T, isWebhook bool) {
		a := newApp(t, always(200))
		url := a.orFile(isWebhook)
		r := start(t, webhook, url, "rate: 50, "+seldomChecked)
		arrived := func() []string { return append(a.got(), r.ids("inbox")...) }
		ids, lines := series("m", 400, "key", "k")
		r.send(lines...)
		r.awaitFirst("a delivery", func(d api.Destination) bool { return d.Delivered > 0 })
		r.awaitStandstill(func() int64 { return int64(len(arrived())) })

		require.NoError(t, r.reload(webhook, url, ""))
		r.drain()
		assert.Equal(t, ids, arrived())
	})
}
