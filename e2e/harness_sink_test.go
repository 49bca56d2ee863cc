//go:build linux

package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/relay/relay/internal/testkit/redistest"
)

// An application is the place that a sink delivers to, such as a file or a Redis stream. A test reads the delivered
// messages from it.
type application interface{ messages() iter.Seq[message] }

// requireOnce checks that an application got the messages of the given series and nothing else: each message once, in
// order and unchanged.
func requireOnce(t testing.TB, app application, all ...*series) {
	t.Helper()
	next := make([]int, len(all))
	for got := range app.messages() {
		i := slices.IndexFunc(all, func(s *series) bool { return s.topic == got.topic })
		if i < 0 {
			t.Fatalf("got a message that nobody sent: %.200q", got)
		}
		if want := all[i].message(next[i]); got != want {
			t.Fatalf("got %.200q where %.200q was due", got, want)
		}
		next[i]++
	}
	for i, s := range all {
		require.Equal(t, s.sent, next[i], "the number of messages of topic %s", s.topic)
	}
}

// An inbox, in these tests, is the file that a file sink writes to.
type inbox struct {
	t    testing.TB
	path string
}

func newInbox(t testing.TB) inbox { return inbox{t, filepath.Join(t.TempDir(), "inbox.ndjson")} }

func (in inbox) url() string { return "file://" + in.path }

func (in inbox) messages() iter.Seq[message] {
	return func(yield func(message) bool) {
		file, err := os.Open(in.path)
		if os.IsNotExist(err) {
			return
		}
		require.NoError(in.t, err)
		defer file.Close()
		lines := bufio.NewScanner(file)
		for lines.Buffer(nil, 64<<20); lines.Scan(); {
			line := lines.Text()
			if !gjson.Valid(line) {
				in.t.Fatalf("a line is not JSON: %.200q", line)
			}
			if !yield(message{gjson.Get(line, "topic").Str, gjson.Get(line, "id").Str, gjson.Get(line, "data").Raw}) {
				return
			}
		}
		require.NoError(in.t, lines.Err())
	}
}

// A stream is the Redis stream that a sink writes to. Its URL may name a single server, Sentinels or a Cluster.
type stream struct {
	t     testing.TB
	redis string
}

const streamKey = "inbox"

func (s stream) url() string { return s.redis + "?stream=" + streamKey }

// awaitLength waits until the Redis stream has at least n entries. Use it after Redis has lost entries. Relay may not
// have noticed the loss yet, so its status may wrongly show nothing pending.
func (s stream) awaitLength(n int) {
	s.t.Helper()
	client := redistest.Open(s.t, s.redis)
	await(s.t, fmt.Sprint(n, " stream entries"), func() bool {
		return client.XLen(s.t.Context(), streamKey).Val() >= int64(n)
	})
}

func (s stream) messages() iter.Seq[message] {
	return func(yield func(message) bool) {
		entries, err := redistest.Open(s.t, s.redis).XRange(s.t.Context(), streamKey, "-", "+").Result()
		require.NoError(s.t, err)
		for _, e := range entries {
			if !yield(message{e.Values["topic"].(string), e.Values["id"].(string), e.Values["data"].(string)}) {
				return
			}
		}
	}
}

// A webhook is a test server for a webhook sink. The test chooses its answers. It remembers each message that it
// answered with 200.
type webhook struct {
	*httptest.Server
	mu    sync.Mutex
	taken map[message]bool
}

func startWebhook(t testing.TB, decide func(context.Context, message) int) *webhook {
	h := &webhook{taken: map[message]bool{}}
	h.Server = serve(t, func(w http.ResponseWriter, r *http.Request) {
		m := messageOf(r)
		status := decide(r.Context(), m)
		w.WriteHeader(status)
		if status == http.StatusOK {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.taken[m] = true
		}
	})
	return h
}

// awaitAll waits until the webhook has taken every message of some series, unchanged.
func (h *webhook) awaitAll(t testing.TB, all ...*series) {
	t.Helper()
	for _, s := range all {
		for n := range s.sent {
			m := s.message(n)
			await(t, "the webhook to take "+m.id, func() bool {
				h.mu.Lock()
				defer h.mu.Unlock()
				return h.taken[m]
			})
		}
	}
}

func messageOf(r *http.Request) message {
	data, _ := io.ReadAll(r.Body) // ignore the error: an incomplete body matches no message that was sent
	return message{r.Header.Get("Relay-Topic"), r.Header.Get("Relay-Id"), string(data)}
}

func serve(t testing.TB, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

// An orderedWebhook is a test server that checks the order of messages. It fails the test if a message arrives before
// the previous message of its series was accepted. Repeats are allowed. One call in ten gets an error, to cause
// retries.
type orderedWebhook struct {
	url   string
	taken atomic.Int64 // how many different messages the webhook has accepted
}

func startOrderedWebhook(t testing.TB, all ...*series) *orderedWebhook {
	h := &orderedWebhook{}
	next := map[string]*atomic.Int64{}
	for _, s := range all {
		next[s.topic] = new(atomic.Int64)
	}
	h.url = serve(t, func(w http.ResponseWriter, r *http.Request) {
		m := messageOf(r)
		if rand.N(10) == 0 || m.data == "" {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		n := gjson.Get(m.data, "n").Int()
		due := next[m.topic]
		if due.CompareAndSwap(n, n+1) {
			h.taken.Add(1)
		}
		assert.Less(t, n, due.Load(), "%s came early", m.id)
	}).URL
	return h
}
