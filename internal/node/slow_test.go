package node_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/proxytest"
	"github.com/relay/relay/internal/testkit/redistest"
)

func TestABandwidthMakesNoCallTimeOut(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		sendUnderABandwidth(t, newApp(t, always(200)).URL, "retry: {initial: 1h, max: 1h, max_attempts: 1}")
	})
}

func TestABandwidthMakesNoWriteToAStreamTimeOut(t *testing.T) {
	t.Parallel()
	sendUnderABandwidth(t, redistest.Start(t).URL()+"?stream=s", patient)
}

// sendUnderABandwidth checks that messages are delivered under a low bandwidth limit, although sending them takes
// longer than the destination's timeout.
func sendUnderABandwidth(t *testing.T, sink, retry string) {
	r := start(t, webhook, sink, "bandwidth: 32KiB, timeout: 2s, "+retry)
	_, lines := series("m", 40, "data", strings.Repeat("x", 3000))
	r.send(append(lines, line("large", "data", strings.Repeat("x", 100_000)))...)
	r.awaitCounts(0, 41, 0)
}

func TestAStreamBehindASlowLinkGetsEverythingOnce(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	slow := proxytest.Start(t, redis.Addr, proxytest.Options{Bandwidth: 100_000})
	r := start(t, webhook, "redis://"+slow.Addr()+"?stream=s", "timeout: 300ms")
	_, lines := series("m", 200, "data", strings.Repeat("x", 1000))
	r.send(append(lines, line("large", "data", strings.Repeat("x", 100_000)))...)
	r.awaitCounts(0, 201, 0)
	assert.EqualValues(t, 201, redis.Do("xlen", "s"))
}

func TestStatusShowsTheProgressOfASlowSendAfterAnOutage(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := reserve(t).startOn(inbox, "")
		proxy := slowProxy(t, hq.addr, 20_000)
		proxy.Set(proxytest.Cut)
		shop := start(t, link, proxy.URL(), "")
		shop.send(line("large", "data", noise(1<<20)))
		shop.awaitFirst("a failure", func(d api.Destination) bool { return d.Failures > 0 })
		proxy.Set(proxytest.Healthy)
		time.Sleep(20 * time.Second)
		d := shop.status().Destinations[0]
		assert.Equal(t, []any{"ready", false, ""}, []any{d.State, d.Stuck, d.LastError})
		assert.Regexp(t, `under way for \d+s. So far, .*iB has gone out`, d.Cause)
		hq.awaitCounts(0, 1, 0)
	})
}
