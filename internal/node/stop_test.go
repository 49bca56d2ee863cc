package node_test

import (
	"bytes"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
)

// onlyCopiesAtStop stops the node, and looks for the warning that the node has the only copy of some messages. It
// returns the warning's count, such as "messages=3", or "" if there is no such warning. It then starts the node again.
func (r *relay) onlyCopiesAtStop() string {
	var logged bytes.Buffer
	r.log = &logged
	r.restart()
	r.stop()
	warning := regexp.MustCompile(`level=WARN msg="stopping [^"]*only copy[^"]*" (.*)`).FindSubmatch(logged.Bytes())
	r.log = nil
	r.start()
	if warning == nil {
		return ""
	}
	return string(warning[1])
}

func TestAStopCountsEachOnlyCopyOnce(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		const twoSinks = quick + `destinations:
  - {name: app, sink: %q}
  - {name: archive, sink: 'file://$DIR/archive', topics: [orders], ` + gated + `}`
		r := start(t, twoSinks, newApp(t, failing("bad", http.StatusBadRequest)).URL)
		assert.Empty(t, r.onlyCopiesAtStop(), "with no message")

		r.send(line("queued"), line("bad-and-queued"), line("bad", "topic", "news"), line("sent", "topic", "news"))
		r.send(line("delayed", "delay", "24h"))
		r.awaitCounts(1, 2, 2)
		assert.Equal(t, "messages=4", r.onlyCopiesAtStop())

		r.touch("open")
		r.await("the archive", func(s api.Status) bool { return s.Destinations[1].Delivered == 2 })
		assert.Equal(t, "messages=3", r.onlyCopiesAtStop(), "two dead letters and a delayed message")
	})
}

func TestAStopLeavesOutMessagesThatAnotherRelayHas(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		app := newApp(t, failing("bad", http.StatusBadRequest))
		hq := reserve(t).startOn(webhook, app.URL, "")
		shop := start(t, link, hq.url(), "")
		shop.send(line("bad"))
		hq.awaitDead(1)
		hq.pause("", true)
		shop.send(line("first"), line("second"))
		shop.drain()
		assert.Empty(t, shop.onlyCopiesAtStop(), "head office has them")
		assert.Empty(t, hq.onlyCopiesAtStop(), "the shop has them")

		hq.send(line("own"))
		assert.Equal(t, "messages=1", hq.onlyCopiesAtStop())
	})
}

func TestAStopCountsABroadcastOnce(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		hq.invite("store-1")
		hq.invite("store-2")
		hq.send(price("to-all"), commandFor("to-one", "store-2"))
		assert.Equal(t, "messages=2", hq.onlyCopiesAtStop())
	})
}

func TestANodeThatStopsAcceptingStillDeliversAndGivesReceipts(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := reserve(t).startOn(inbox, gated)
		shop := start(t, link, hq.url(), "")
		shop.send(line("before"))
		shop.drain()
		require.NoError(t, hq.StopAccepting(t.Context()))
		assert.Contains(t, strings.Join(hq.status().Warnings, " "), "refuses new messages")

		requests := map[string]string{
			"/v1/topics/orders": http.MethodPost,
			"/v1/batch":         http.MethodPost,
			"/health":           http.MethodGet,
		}
		for path, method := range requests {
			request, err := http.NewRequestWithContext(t.Context(), method, hq.url()+path, strings.NewReader(line("m")))
			require.NoError(t, err)
			answer, err := newClient(t).Do(request)
			require.NoError(t, err)
			require.NoError(t, answer.Body.Close())
			assert.Equal(t, http.StatusServiceUnavailable, answer.StatusCode, path)
			assert.True(t, answer.Close, "%s must close its connection", path)
		}

		shop.send(line("after"))
		shop.awaitFirst("a refusal", func(d api.Destination) bool { return strings.Contains(d.LastError, "drained") })
		hq.touch("open")
		shop.awaitCounts(1, 1, 0)
		assert.Equal(t, []string{"before"}, hq.ids("inbox"))

		require.NoError(t, hq.Reload(t.Context()))
		shop.settle()
		assert.Equal(t, []string{"before", "after"}, hq.ids("inbox"))
		assert.Empty(t, hq.status().Warnings)
	})
}
