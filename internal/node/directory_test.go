package node_test

import (
	"crypto/rand"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
)

func noise(bytes int) string {
	var text strings.Builder
	for text.Len() < bytes {
		text.WriteString(rand.Text())
	}
	return text.String()
}

func TestOneRefusedBatchDoesNotKeepANodeFull(t *testing.T) {
	t.Parallel()
	r := start(t, inbox+"\nstorage: {max_bytes: 4MiB}", gated)
	r.send(line("a", "data", noise(2<<20)))
	require.Equal(t, http.StatusServiceUnavailable, r.post(line("b", "data", noise(3<<20))))
	assert.True(t, r.status().Storage.Full)
	r.await("room", func(s api.Status) bool { return !s.Storage.Full })
}

func TestAMissingOldestSegmentIsDamage(t *testing.T) {
	t.Parallel()
	r := start(t, inbox+"\nstorage: {max_bytes: 4MiB}", gated)
	r.send(line("lost", "data", noise(600<<10)))
	r.send(line("kept"))
	r.stop()
	segments, err := filepath.Glob(r.path("data/messages/*.j*"))
	require.NoError(t, err)
	require.NoError(t, os.Remove(segments[0]))
	r.touch("open")
	r.start()
	r.await("damage", func(s api.Status) bool { return s.Storage.Damaged == 1 })
	r.drain()
	assert.Equal(t, []string{"kept"}, r.ids("inbox"))
}

func TestANodeWritesToNoJournalThatHasBeenDeleted(t *testing.T) {
	t.Parallel()
	r := start(t, link, "http://127.0.0.1:1", gated)
	r.send(line("m"))
	r.awaitState("waiting")
	require.NoError(t, os.RemoveAll(r.path("data/messages")))
	r.await("damage", func(s api.Status) bool { return s.Storage.Damaged > 0 })
	eventually(t, t.Name, func() bool { return r.post(line("next")) == http.StatusAccepted })
	r.restart()
	assert.NotEmpty(t, r.search(api.Filter{ID: "next"}))
}

func TestDeletingTheLockFileLetsNoSecondNodeIn(t *testing.T) {
	t.Parallel()
	r := start(t, inbox, "")
	require.NoError(t, os.Remove(r.path("data/lock")))
	_, err := r.open()
	assert.ErrorContains(t, err, "in use by another relay")
}

// before returns the URL of a proxy for whichever node is stored in far. It answers 502 to a body
// over a limit.
func before(t *testing.T, far *atomic.Pointer[relay], limit int64) string {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength > limit {
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: far.Load().Addr().String()}).ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func TestStatusWarnsOfAWipedSecondary(t *testing.T) {
	t.Parallel()
	var hq atomic.Pointer[relay]
	hq.Store(start(t, inbox, gated))
	shop := start(t, link, before(t, &hq, 1<<20), "")
	shop.send(line("a"))
	assert.Empty(t, shop.drain().Warnings)
	hq.Store(start(t, inbox, ""))
	shop.send(line("b"))
	assert.Contains(t, strings.Join(shop.drain().Warnings, ""), "relay replay --since")
}

func TestBatchesShrinkOnA502AndStatusNamesAMessageThatCannotPass(t *testing.T) {
	t.Parallel()
	var hq atomic.Pointer[relay]
	hq.Store(start(t, inbox, ""))
	shop := start(t, link, before(t, &hq, 20<<10), gated)
	for range 10 {
		shop.send(line(rand.Text(), "data", noise(10<<10)))
	}
	shop.send(line("large", "data", noise(200<<10)))
	shop.touch("open")
	shop.awaitFirst("advice", func(d api.Destination) bool {
		return d.Delivered == 10 && strings.Contains(d.NextStep, "relay dead add")
	})
}
