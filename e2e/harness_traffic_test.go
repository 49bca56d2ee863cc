//go:build linux

package e2e

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/relay/relay/internal/redistest"
)

// A message is what a sink got.
type message struct{ topic, id, data string }

// A series is the numbered messages of one topic. Each follows from its number, so checking what
// arrived takes no record of what was sent.
type series struct {
	topic string
	noise int    // random bytes in a payload; 48 if zero
	key   string // the ordering key, if any
	sent  int
}

func (s *series) message(n int) message {
	id, noise := fmt.Sprint(s.topic, "-", n), make([]byte, max(s.noise, 48))
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(id))).Read(noise)
	return message{s.topic, id, fmt.Sprintf(`{"n":%d,"noise":"%s"}`, n, hex.EncodeToString(noise))}
}

// offer posts the next n messages as one batch.
func (s *series) offer(d *daemon, n int) answer {
	var batch strings.Builder
	for i := range n {
		m := s.message(s.sent + i)
		fmt.Fprintf(&batch, `{"topic":%q,"id":%q,"key":%q,"data":%s}`+"\n", m.topic, m.id, s.key, m.data)
	}
	a := post(d.url()+"/v1/batch", batch.String())
	if a.status == http.StatusAccepted {
		s.sent += n
	}
	return a
}

// send is offer for a batch that has to be accepted.
func (s *series) send(d *daemon, n int) *series {
	d.t.Helper()
	a := s.offer(d, n)
	require.Equal(d.t, http.StatusAccepted, a.status, a.body)
	return s
}

// send begins a series.
func send(d *daemon, topic string, n int) *series {
	d.t.Helper()
	return (&series{topic: topic}).send(d, n)
}

// load sends each series in batches of n, with a pause between them, until stop is called. As a
// good producer does, it repeats a batch until that is accepted.
func load(d *daemon, n int, pause time.Duration, all ...*series) (stop func()) {
	ctx, cancel := context.WithCancel(d.t.Context())
	var wg sync.WaitGroup
	for _, s := range all {
		wg.Go(func() {
			for accepted := true; d.t.Context().Err() == nil && (ctx.Err() == nil || !accepted); time.Sleep(pause) {
				a := s.offer(d, n)
				accepted = a.status == http.StatusAccepted
				if !assert.Contains(d.t, []int{0, http.StatusAccepted, http.StatusServiceUnavailable}, a.status, a.body) {
					return
				}
			}
		})
	}
	stop = func() { cancel(); wg.Wait() }
	d.t.Cleanup(stop)
	return stop
}

// An application is the far end of a sink.
type application interface{ messages() iter.Seq[message] }

// requireOnce checks that an application got these series and nothing else: each message once, in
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

// An inbox is a file sink.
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

// A stream is a Redis stream sink on the server, Sentinel or Cluster at a URL.
type stream struct {
	t     testing.TB
	redis string
}

const streamKey = "inbox"

func (s stream) url() string { return s.redis + "?stream=" + streamKey }

// awaitLength is for after Redis has lost entries, when relay may not yet know what is pending.
func (s stream) awaitLength(n int) {
	s.t.Helper()
	client := redistest.Open(s.t, s.redis)
	await(s.t, fmt.Sprint(n, " stream entries"), func() bool { return client.XLen(s.t.Context(), streamKey).Val() >= int64(n) })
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

// A webhook is an application that answers as its test decides, and keeps what it answered 200 to.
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
		if w.WriteHeader(status); status == http.StatusOK {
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
	data, _ := io.ReadAll(r.Body) // a body that was cut short equals no message
	return message{r.Header.Get("Relay-Topic"), r.Header.Get("Relay-Id"), string(data)}
}

func serve(t testing.TB, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}
