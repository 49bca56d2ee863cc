//go:build linux

package e2e

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A message is the topic, id and payload of one message that a sink has delivered.
type message struct{ topic, id, data string }

// A series is the numbered messages of one topic. A message's content is computed from its number, so a test can check
// what arrived without storing what was sent.
type series struct {
	topic string
	noise int    // how many random bytes each payload has; zero means 48
	key   string // the ordering key, if any
	sent  int
}

func (s *series) message(n int) message {
	id := fmt.Sprint(s.topic, "-", n)
	noise := make([]byte, max(s.noise, 48))
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(id))).Read(noise)
	return message{s.topic, id, fmt.Sprintf(`{"n":%d,"noise":"%s"}`, n, hex.EncodeToString(noise))}
}

// offer posts the next n messages of the series as one batch, and returns the daemon's answer.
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

// send posts the next n messages of the series as one batch, and fails the test unless the daemon accepts them.
func (s *series) send(d *daemon, n int) *series {
	d.t.Helper()
	a := s.offer(d, n)
	require.Equal(d.t, http.StatusAccepted, a.status, a.body)
	return s
}

// send starts a new series of messages on a topic, and sends its first n messages to the daemon.
func send(d *daemon, topic string, n int) *series {
	d.t.Helper()
	return (&series{topic: topic}).send(d, n)
}

// load keeps sending the messages of each series, until the returned function is called. It sends batches of n
// messages, with a pause between batches. Like a good producer, it repeats a batch until the daemon accepts the batch.
func load(d *daemon, n int, pause time.Duration, all ...*series) (stop func()) {
	ctx, cancel := context.WithCancel(d.t.Context())
	var wg sync.WaitGroup
	for _, s := range all {
		wg.Go(func() {
			for accepted := true; d.t.Context().Err() == nil && (ctx.Err() == nil || !accepted); time.Sleep(pause) {
				a := s.offer(d, n)
				accepted = a.status == http.StatusAccepted
				expected := []int{0, http.StatusAccepted, http.StatusServiceUnavailable}
				if !assert.Contains(d.t, expected, a.status, a.body) {
					return
				}
			}
		})
	}
	stop = func() { cancel(); wg.Wait() }
	d.t.Cleanup(stop)
	return stop
}

// beginUpload starts a request with a body of 8 MiB, but sends only the body's first byte. The caller may send more on
// the returned connection.
func beginUpload(t testing.TB, d *daemon) net.Conn {
	conn := connect(t, d)
	_, err := fmt.Fprint(conn, "POST /v1/topics/slow HTTP/1.1\r\nHost: localhost\r\nContent-Length: 8388608\r\n\r\nx")
	require.NoError(t, err)
	return conn
}

func connect(t testing.TB, d *daemon) net.Conn {
	conn, err := net.Dial("tcp", d.addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}
