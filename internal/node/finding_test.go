package node_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
)

func TestDeadLettersArePickedByTheirReplyAndCountEveryAttempt(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		app := serve(t, func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, "unknown\n"+r.Header.Get("Relay-Topic"), http.StatusUnprocessableEntity)
		})
		r := start(t, "destinations: [{sink: %s}]", app.URL)
		r.send(line("a", "topic", "sku"), line("b", "topic", "currency"), line("waits", "delay", "1h"))
		r.awaitDead(2)
		sku := api.Filter{Reply: "unknown sku", Error: "the webhook answered 422 Unprocessable Entity"}
		assert.Zero(t, r.run(r.Discard, sku), "a queued message has no reply")
		for range 2 {
			assert.Equal(t, 1, r.run(r.ReplayDead, sku))
			r.awaitCounts(1, 0, 2)
		}
		page, err := r.Search(t.Context(), api.Query{Filter: sku, Limit: 10})
		require.NoError(t, err)
		details := r.search(api.Filter{ID: "a"})[0]
		assert.Len(t, page.Messages, 1)
		assert.Equal(t, 3, page.Messages[0].Attempts)
		assert.Equal(t, 3, details.Attempts)
		assert.Len(t, details.History, 3)
	})
}

func TestTheNextPageKeepsTheFirstPagesTimes(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, "destinations: [{sink: inbox}]")
		r.send(line("a"), line("b"))
		first, err := r.Search(t.Context(), api.Query{Filter: api.Filter{Since: time.Now().Add(-time.Hour)}, Limit: 1})
		require.NoError(t, err)
		anHourLater := api.Filter{Since: time.Now().Add(time.Second)}
		second, err := r.Search(t.Context(), api.Query{Filter: anHourLater, Limit: 1, After: first.Next})
		require.NoError(t, err)
		assert.Len(t, second.Messages, 1)
	})
}

func TestOnlyAFaultIsStuck(t *testing.T) {
	type example struct {
		settings, delay string
		status          int
		stuck           bool
	}
	eachInVirtualTime(t, map[string]example{
		"a delay":           {"", "1h", 200, false},
		"a rate":            {"rate: 0.01", "0s", 200, false},
		"send_when":         {"send_when: {file: $DIR/absent}", "0s", 200, false},
		"a failing message": {"", "0s", 500, true},
		"an outage":         {"", "0s", 503, true},
	}, func(t *testing.T, c example) {
		r := start(t, "destinations: [{sink: %s, %s}]", newApp(t, always(c.status)).URL, c.settings)
		r.send(line("a", "delay", c.delay), line("b", "delay", c.delay))
		assert.Equal(t, c.stuck, r.awaitFirst("a cause", func(d api.Destination) bool { return d.Cause != "" }).Stuck)
	})
}

func TestOneDestinationsRetryCanBeSwitched(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, always(503))
		const config = quick + `destinations:
  - {name: own, sink: %s, retry: {enabled: false}}
  - {name: other, sink: inbox}`
		r := start(t, config, a.URL)
		r.send(line("m"))
		assert.False(t, r.awaitState("held").RetryEnabled)
		require.NoError(t, r.RetryNowAt(t.Context(), "own"))
		a.awaitCalled(t, 2)
		a.set(always(200))
		require.NoError(t, r.SetRetryAt(t.Context(), "own", true))
		assert.True(t, r.awaitCounts(0, 1, 0).RetryEnabled)
		assert.ErrorIs(t, r.SetRetryAt(t.Context(), "missing", true), api.ErrNotFound)
	})
}
