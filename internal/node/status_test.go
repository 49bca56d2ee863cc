package node_test

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/redistest"
)

func (r *relay) awaitCause(text string) {
	r.t.Helper()
	d := r.awaitFirst("the cause "+text, func(d api.Destination) bool { return strings.Contains(d.Cause, text) })
	assert.Equal(r.t, "ready", d.State)
	assert.NotEmpty(r.t, d.NextStep)
}

func TestStatusNamesASendThatHangs(t *testing.T) {
	for kind, config := range map[string]string{"webhook": webhook, "link": link} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			a := newApp(t, func(string) int { <-t.Context().Done(); return 200 })
			r := start(t, config, a.URL, "timeout: 1m")
			r.send(line("m"))
			r.awaitCause("no answer")
		})
	}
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

func TestStatusNamesTheRate(t *testing.T) {
	t.Parallel()
	for _, sink := range []string{"file://$DIR/inbox", newApp(t, always(200)).URL} {
		r := start(t, webhook, sink, "rate: 0.01")
		r.send(line("a"), line("b"))
		r.awaitCause("rate")
	}
}

func TestStatusNamesTheBandwidth(t *testing.T) {
	t.Parallel()
	hq := start(t, inbox, "")
	shop := start(t, link, hq.url(), "bandwidth: 8KiB")
	var noise strings.Builder
	for range 10_000 {
		noise.WriteString(rand.Text())
	}
	shop.send(line("m", "data", noise.String()))
	shop.awaitCause("bandwidth")
}

func TestStatusNamesADelay(t *testing.T) {
	t.Parallel()
	r := start(t, inbox, "")
	r.send(line("m", "delay", "1h"))
	r.awaitCause("Relay-Delay")
}

func TestCountsKeepWhatWasDeliveredPastAnUnfinishedCall(t *testing.T) {
	t.Parallel()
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
}
