//go:build linux

package e2e

import (
	"context"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWholeLinesReachTheConfiguredPathAfterRotation(t *testing.T) {
	t.Parallel()
	for name, rotate := range map[string]func(path string) error{
		"renamed":   func(path string) error { return os.Rename(path, path+".1") },
		"deleted":   os.Remove,
		"truncated": func(path string) error { return os.Truncate(path, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app := newInbox(t)
			p := startPair(t, sink(app.url()))
			send(p.primary, "earlier", 100)
			p.drain()
			require.NoError(t, rotate(app.path))
			later := send(p.primary, "later", 100)
			p.drain()
			requireOnce(t, app, later)

			p.secondary.stop()
			require.NoError(t, rotate(app.path))
			p.secondary.start()
			last := send(p.primary, "last", 100)
			p.drain()
			requireOnce(t, app, last)
		})
	}
}

func TestHalfALineIsWrittenAgainWhole(t *testing.T) {
	t.Parallel()
	app := newInbox(t)
	beforeWriting := t.TempDir()
	p := primary(t, sink(app.url()))
	p.pause()
	sales := send(p, "sales", 100)
	p.stop()
	copyDir(t, p.dataDir(), beforeWriting)
	p.start().resume()
	drain(p)
	p.kill()

	// Make it look as if the daemon had died in the middle of writing the sink's file: restore its earlier data
	// directory, and cut the file inside a line.
	copyDir(t, beforeWriting, p.dataDir())
	written, _, _ := strings.Cut(readFile(t, app.path), `"n":60`)
	writeFile(t, app.path, written)
	p.start().resume()
	drain(p)
	requireOnce(t, app, sales)
}

func TestSomeoneElsesHalfLineSpoilsNoMessage(t *testing.T) {
	t.Parallel()
	const note = "rotated by hand"
	app := newInbox(t)
	p := primary(t, sink(app.url()))
	sales := send(p, "sales", 10)
	drain(p)
	writeFile(t, app.path, readFile(t, app.path)+note)
	sales.send(p, 10)
	drain(p)

	before, after, found := strings.Cut(readFile(t, app.path), note+"\n")
	require.True(t, found, "the note has a line of its own")
	writeFile(t, app.path, before+after)
	requireOnce(t, app, sales)
}

func TestPoisonDoesNotBlockTheLine(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		count  int
		poison func(context.Context)
	}{
		"a hundred that get a 500": {100, func(context.Context) {}},
		"one that hangs":           {1, func(ctx context.Context) { <-ctx.Done() }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app := startWebhook(t, func(ctx context.Context, m message) int {
				if m.topic == "poison" {
					c.poison(ctx)
					return http.StatusInternalServerError
				}
				return http.StatusOK
			})
			// The timeout and the retry delay are an hour, so no timer fires during the test. The good messages
			// therefore arrive only if they do not wait for the failing messages.
			p := newDaemon(t, "primary", sink(app.URL, "timeout: 1h"), "retry: {initial: 1h}").start()
			send(p, "poison", c.count)
			app.awaitAll(t, send(p, "good", 1000))
			await(t, "only the poison to be left", func() bool { return p.destination().Pending == uint64(c.count) })
			assert.Zero(t, p.status().Dead)
		})
	}
}

func TestAFlakyWebhookGetsEachKeyInOrderThroughKills(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, c carrier) {
		all := []*series{{topic: "a", key: "a"}, {topic: "b", key: "b"}, {topic: "c", key: "c"}}
		app := startOrderedWebhook(t, all...)
		p := startPairOn(t, c, sink(app.url))
		stop := load(p.primary, 2, 30*time.Millisecond, all...)
		for _, kill := range append(p.kills(), p.kills()...) {
			taken := app.taken.Load()
			await(t, "deliveries", func() bool { return app.taken.Load() > taken+20 })
			kill()
		}
		stop()
		p.drain()
		assert.EqualValues(t, all[0].sent+all[1].sent+all[2].sent, app.taken.Load())
	})
}
