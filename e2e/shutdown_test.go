//go:build linux

package e2e

import (
	"context"
	"net/http"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/redistest"
)

// A terminator stops a daemon with SIGTERM. It checks the exit status, and that the stop took under five seconds.
type terminator func(d *daemon, status int)

// runStop runs a parallel subtest that stops a daemon, and checks that the stop takes under five seconds. A daemon that
// waits for a hung call uses most of that time, so a busy machine can make it late. After a late stop, the subtest is
// therefore run again. It fails only if the third try is late too.
func runStop(t *testing.T, name string, test func(*testing.T, terminator)) {
	const (
		tries     = 3
		promised  = 5 * time.Second
		givesUpAt = 4400 * time.Millisecond // a daemon that has not stopped by this time exits with status 1
	)
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		again := true
		for try := 1; again && !t.Failed(); try++ {
			test(t, func(d *daemon, status int) {
				began := time.Now()
				got := d.stop()
				took := time.Since(began)
				late := took >= promised || got != status && took >= givesUpAt
				again = late && try < tries
				if again {
					t.Logf("stop %d took %s", try, took)
					return
				}
				assert.Equal(t, status, got, "the exit status")
				assert.Less(t, took, promised)
			})
		}
	})
}

func TestSIGTERMStopsWithinFiveSecondsAndLosesNothing(t *testing.T) {
	runStop(t, "during a backoff", func(t *testing.T, terminate terminator) {
		app := newInbox(t)
		s := newDaemon(t, "secondary", sink(app.url()))
		p := newDaemon(t, "primary", to(s.url()), "retry: {initial: 1h}").start()
		sales := send(p, "sales", 100)
		p.awaitState("waiting")
		terminate(p, 0)
		s.start()
		drain(p.start(), s)
		requireOnce(t, app, sales)
	})
	runStop(t, "with a hung link and a hung producer", func(t *testing.T, terminate terminator) {
		app := newInbox(t)
		p := startPair(t, sink(app.url()))
		p.secondary.freeze()
		sales := send(p.primary, "sales", 100)
		await(t, "the batch to leave", func() bool { return p.link.Carried() > 0 })
		beginUpload(t, p.primary)
		p.primary.status() // once this call returns, the daemon has accepted the upload's connection
		terminate(p.primary, 0)
		p.secondary.thaw()
		p.primary.start()
		p.drain()
		requireOnce(t, app, sales)
	})
	runStop(t, "with a hung webhook", func(t *testing.T, terminate terminator) {
		var hung atomic.Bool
		app := startWebhook(t, func(ctx context.Context, _ message) int {
			if hung.CompareAndSwap(false, true) {
				<-ctx.Done()
				return http.StatusInternalServerError
			}
			return http.StatusOK
		})
		p := primary(t, sink(app.URL, "timeout: 1h"))
		sales := send(p, "sales", 100)
		await(t, "a call to hang", hung.Load)
		terminate(p, 0)
		drain(p.start())
		app.awaitAll(t, sales)
	})
	runStop(t, "with a frozen Redis", func(t *testing.T, terminate terminator) {
		redis := redistest.Start(t)
		app := stream{t, redis.URL()}
		s := secondary(t, sink(app.url()), dedupeIn(app.redis))
		sales := send(s, "sales", 100)
		drain(s)
		s.pause()
		sales.send(s, 100)
		await(t, "the verdicts", func() bool { return s.status().Dedupe.Pending == 0 })

		redis.Freeze()
		s.resume()         // the sink now hangs, because Redis is frozen
		sales.send(s, 100) // these messages make dedupe hang on the frozen Redis too
		terminate(s, 0)
		redis.Thaw()
		drain(s.start())
		requireOnce(t, app, sales)
	})
	runStop(t, "with nobody reading its output", func(t *testing.T, terminate terminator) {
		unread, stdout, err := os.Pipe()
		require.NoError(t, err)
		defer unread.Close()
		defer stdout.Close()
		p := newDaemon(t, "primary", sink("stdout"))
		p.stdout = stdout
		sales := send(p.start(), "sales", 2000) // the output is larger than a pipe's buffer, so the write blocks
		_, err = unread.Read(make([]byte, 1))
		require.NoError(t, err)
		terminate(p, 1) // the blocked write cannot be interrupted, so the daemon gives up and exits with status 1

		app := newInbox(t)
		p.configure(sink(app.url()))
		drain(p.start())
		requireOnce(t, app, sales)
	})
}
