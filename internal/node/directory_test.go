package node_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/redistest"
)

func noise(bytes int) string {
	var text strings.Builder
	for text.Len() < bytes {
		text.WriteString(rand.Text())
	}
	return text.String()
}

func TestOneRefusedBatchDoesNotKeepANodeFull(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, inbox+"\nstorage: {max_bytes: 4MiB}", gated)
		r.send(line("a", "data", noise(2<<20)))
		require.Equal(t, http.StatusServiceUnavailable, r.post(line("b", "data", noise(3<<20))))
		assert.True(t, r.status().Storage.Full)
		r.await("room", func(s api.Status) bool { return !s.Storage.Full })
	})
}

func TestAMissingOldestSegmentIsDamage(t *testing.T) {
	inParallel(t, map[string]bool{"dedupe has passed it": false, "dedupe stands at its end": true}, loseOldestSegment)
}

func loseOldestSegment(t *testing.T, dedupeLags bool) {
	redis := redistest.Start(t)
	r := start(t, member+"\nstorage: {max_bytes: 4MiB}", "file://$DIR/inbox", gated, redis.URL())
	deduped := func(s api.Status) bool { return s.Dedupe.Pending == 0 }
	r.send(line("lost", "data", noise(600<<10)))
	r.await("a verdict", deduped)
	if dedupeLags {
		redis.Do("config", "set", "maxmemory", "1")
	}
	r.send(line("kept"))
	r.await("a verdict, or none", func(s api.Status) bool { return deduped(s) || s.Dedupe.LastError != "" })
	r.stop()
	segments, err := filepath.Glob(r.path("data/messages/*.j*"))
	require.NoError(t, err)
	require.NoError(t, os.Remove(segments[0]))
	r.touch("open")
	r.start()
	redis.Do("config", "set", "maxmemory", "0")
	r.await("damage", func(s api.Status) bool { return s.Storage.Damaged == 1 })
	r.drain()
	assert.Equal(t, []string{"kept"}, r.ids("inbox"))
}

func TestANodeWritesToNoJournalThatHasBeenDeleted(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, link, "http://127.0.0.1:1", gated)
		r.send(line("m"))
		r.awaitState("waiting")
		require.NoError(t, os.RemoveAll(r.path("data/messages")))
		r.await("damage", func(s api.Status) bool { return s.Storage.Damaged > 0 })
		eventually(t, t.Name, func() bool { return r.post(line("next")) == http.StatusAccepted })
		r.restart()
		assert.NotEmpty(t, r.search(api.Filter{ID: "next"}))
	})
}

func TestDeletingTheLockFileLetsNoSecondNodeIn(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, inbox, "")
		require.NoError(t, os.Remove(r.path("data/lock")))
		_, err := r.open()
		assert.ErrorContains(t, err, "in use by another relay")
	})
}

// limited starts a proxy in front of a relay, and returns the proxy's URL. The proxy does not pass WebSocket upgrades,
// and answers 502 if a request's body is over the limit.
func limited(t *testing.T, far *relay, limit int64) string {
	proxy := serve(t, func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Upgrade")
		if r.ContentLength > limit {
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: far.Addr().String()})
		forward.Transport = newTransport(t)
		forward.ServeHTTP(w, r)
	})
	return proxy.URL
}

func TestBatchesShrinkOnA502AndStatusNamesAMessageThatCannotPass(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		shop := start(t, link, limited(t, start(t, inbox, ""), 20<<10), gated)
		for range 10 {
			shop.send(line(rand.Text(), "data", noise(10<<10)))
		}
		shop.send(line("large", "data", noise(200<<10)))
		shop.touch("open")
		shop.awaitFirst("advice", func(d api.Destination) bool {
			return d.Delivered == 10 && strings.Contains(d.NextStep, "relay dead add")
		})
	})
}

func TestSegmentsFollowAReloadedLimit(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		const limited = "storage: {max_bytes: %s}\ndestinations: [{sink: inbox}]"
		r := start(t, limited, "1MiB")
		require.NoError(t, r.reload(limited, "1GiB"))
		for i := range 40 {
			r.send(line(fmt.Sprint("m", i), "data", noise(50<<10)))
		}
		segments, err := filepath.Glob(r.path("data/messages/*"))
		require.NoError(t, err)
		assert.LessOrEqual(t, len(segments), 3)
	})
}
