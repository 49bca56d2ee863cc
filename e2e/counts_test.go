//go:build linux

package e2e

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCountsAddUpAfterKillsWhileRetriesEnd(t *testing.T) {
	const rounds, each = 5, 200
	for name, refusedSuffix := range map[string]string{"all succeed": "none", "a tenth are refused": "7"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var tried sync.Map
			var retries atomic.Int64
			app := startWebhook(t, func(_ context.Context, m message) int {
				if m.id[len(m.id)-1]%2 == 0 {
					return http.StatusOK
				}
				if _, again := tried.LoadOrStore(m.id, true); !again {
					return http.StatusInternalServerError
				}
				retries.Add(1)
				if strings.HasSuffix(m.id, refusedSuffix) {
					return http.StatusUnprocessableEntity
				}
				return http.StatusOK
			})
			d := primary(t, sink(app.URL))
			sales := &series{topic: "sales"}
			for range rounds {
				before := retries.Load()
				sales.send(d, each)
				await(t, "some retries", func() bool { return retries.Load() > before+each/4 })
				d.kill()
				d.start()
			}
			drain(d)

			app.mu.Lock()
			defer app.mu.Unlock()
			counted := d.destination()
			assert.EqualValues(t, len(app.taken), counted.Delivered)
			assert.EqualValues(t, rounds*each, counted.Delivered+counted.Dead)
		})
	}
}

func TestStatusDoesNotSayThatAFailingMessageHasNoFailures(t *testing.T) {
	t.Parallel()
	app := startWebhook(t, func(_ context.Context, m message) int {
		if m.topic == "bad" {
			return http.StatusInternalServerError
		}
		return http.StatusOK
	})
	d := primary(t, sink(app.URL, "retry: {initial: 1h, max: 1h}"))
	send(d, "bad", 1)
	await(t, "a failure", func() bool { return d.destination().Retrying == 1 })
	app.awaitAll(t, send(d, "good", 1))
	await(t, "a delivery", func() bool { return d.destination().Delivered == 1 })

	code, output := cli(t, "status", "--admin", d.admin)
	require.Zero(t, code, output)
	assert.Contains(t, output, "next attempt")
	assert.NotContains(t, output, " 0 failures")
}
