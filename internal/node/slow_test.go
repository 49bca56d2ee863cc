package node_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/internal/testkit/proxytest"
	"github.com/relay/relay/internal/testkit/redistest"
)

func TestABandwidthMakesNoSendTimeOut(t *testing.T) {
	for name, sink := range map[string]string{"webhook": newApp(t, always(200)).URL, "stream": redistest.Start(t).URL() + "?stream=s"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(
				t,
				webhook,
				sink,
				"bandwidth: 32KiB, timeout: 2s, retry: {initial: 1h, max: 1h"+map[string]string{"webhook": ", max_attempts: 1"}[name]+"}",
			)
			_, lines := series("m", 40, "data", strings.Repeat("x", 3000))
			r.send(append(lines, line("large", "data", strings.Repeat("x", 100_000)))...)
			r.awaitCounts(0, 41, 0)
		})
	}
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
