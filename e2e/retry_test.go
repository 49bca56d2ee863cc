//go:build linux

package e2e

import (
	"net/http"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/proxytest"
)

const retryOff, retryOn = "retry: {enabled: false}", "retry: {enabled: true}"

// requireHeld breaks the link and restores it. It checks that the primary's destination is in the state "held", with no
// attempt planned. A test in internal/node shows, in virtual time, that a held link sends nothing however long it
// waits.
func requireHeld(t *testing.T, p pair) *series {
	t.Helper()
	p.link.Set(proxytest.Cut)
	sales := send(p.primary, "sales", 10)
	assert.Nil(t, p.primary.awaitState("held").NextAttemptAt)

	carried := p.link.Carried()
	p.link.Set(proxytest.Healthy)
	sales.send(p.primary, 10)
	status := p.primary.status()
	require.False(t, status.Retry.Enabled)
	require.Equal(t, "held", status.Destinations[0].State)
	require.EqualValues(t, 20, status.Destinations[0].Pending)
	require.Equal(t, carried, p.link.Carried(), "neither a send nor a probe")
	return sales
}

func TestRetryOffHoldsMessagesAndDropsNone(t *testing.T) {
	t.Parallel()
	restart := func(p pair) { p.primary.stop(); p.primary.start() }
	file := func(p pair, line string) { p.primary.configure(to(p.link.URL()), line) }
	put := func(body string) func(pair) {
		return func(p pair) { p.primary.must(http.MethodPut, "/v1/retry", body) }
	}
	hangUp := func(line string) func(pair) {
		return func(p pair) {
			file(p, line)
			p.primary.signal(syscall.SIGHUP)
			await(p.primary.t, "the reload", func() bool {
				return p.primary.status().Retry.Enabled == (line == retryOn)
			})
		}
	}
	for name, c := range map[string]struct{ off, release func(pair) }{
		"by file":   {func(p pair) { file(p, retryOff); restart(p) }, put(`{"enabled": true}`)},
		"by SIGHUP": {hangUp(retryOff), hangUp(retryOn)},
		"by PUT":    {put(`{"enabled": false}`), put(`{"enabled": true}`)},
		"by PUT, until a reload": {
			put(`{"enabled": false}`), func(p pair) { p.primary.signal(syscall.SIGHUP) },
		},
		"by the environment, over the file": {
			func(p pair) { file(p, retryOn); p.primary.env["RELAY_RETRY_ENABLED"] = "false"; restart(p) },
			func(p pair) { p.primary.must(http.MethodPost, "/v1/retry/now", "") },
		},
		"by flag, over the environment": {
			func(p pair) {
				p.primary.env["RELAY_RETRY_ENABLED"] = "true"
				p.primary.flags = []string{"--retry=false"}
				restart(p)
			},
			restart,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app := newInbox(t)
			p := startPair(t, sink(app.url()))
			c.off(p)
			sales := requireHeld(t, p)
			c.release(p)
			p.drain()
			requireOnce(t, app, sales)
		})
	}
}

func TestNoPayloadIsSentWhileTheHealthCheckFails(t *testing.T) {
	t.Parallel()
	var upgrades, sends, checks atomic.Int32
	sick := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
		switch r.URL.Path {
		case "/health":
			checks.Add(1)
		case "/v1/link":
			upgrades.Add(1)
		default:
			sends.Add(1)
		}
	})
	p := primary(t, to(sick.URL))
	send(p, "sales", 10)
	await(t, "many checks", func() bool { return checks.Load() >= 20 })
	assert.Equal(t, []int32{1, 1}, []int32{upgrades.Load(), sends.Load()}, "only the first attempt, on each carrier")
	assert.False(t, p.awaitState("waiting").Condition.Holds)
}

func TestRetryOffHoldsMessagesOverPOSTToo(t *testing.T) {
	t.Parallel()
	app := newInbox(t)
	p := startPairOn(t, byPOST, sink(app.url()))
	p.primary.must(http.MethodPut, "/v1/retry", `{"enabled": false}`)
	sales := requireHeld(t, p)
	p.primary.must(http.MethodPost, "/v1/retry/now", "")
	p.drain()
	requireOnce(t, app, sales)
}
