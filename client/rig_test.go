package client_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/client"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/transport"
)

// A node is a fake relay that keeps the messages that it accepts in memory. It has no route for the topic "nowhere",
// and refuses the topic "full" as if its destination were full.
type node struct {
	transport.Node
	discard bool

	mu      sync.Mutex
	stored  []envelope.Envelope
	commits int
}

func (*node) Name() string { return "shop" }

func (*node) Routes(topic string) bool { return topic != "nowhere" }

func (n *node) Begin() transport.Staging { return &staging{node: n} }

func (n *node) messages() []envelope.Envelope {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.stored
}

type staging struct {
	full   bool
	node   *node
	staged []envelope.Envelope
}

func (s *staging) Add(envelopes []envelope.Envelope) {
	for _, e := range envelopes {
		s.full = s.full || e.Topic == "full"
		if !s.node.discard {
			s.staged = append(s.staged, e.Clone())
		}
	}
}

func (s *staging) Commit() error {
	if s.full {
		return fmt.Errorf("%w: the destination is full", transport.ErrUnavailable)
	}
	s.node.mu.Lock()
	defer s.node.mu.Unlock()
	s.node.stored = append(s.node.stored, s.staged...)
	s.node.commits++
	return nil
}

func relay(n *node) http.Handler {
	return transport.NewHandler(n, transport.Options{MessageBytes: 1 << 20})
}

func connect(t testing.TB, h http.Handler, options ...client.Option) *client.Client {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return newClient(t, server.URL, options...)
}

func newClient(t testing.TB, url string, options ...client.Option) *client.Client {
	c, err := client.New(url, options...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// crowd sends the messages to n while earlier requests are blocked, so that the
// messages share the next request. It returns a channel with the result of each
// message, in order.
func crowd(t *testing.T, n *node, messages []client.Message) []chan error {
	gate := make(chan struct{})
	h := relay(n)
	var held atomic.Int32
	c := connect(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		held.Add(1)
		<-gate
		h.ServeHTTP(w, r)
	}))
	defer close(gate)
	send := func(m client.Message) chan error {
		result := make(chan error, 1)
		go func() {
			_, err := c.Send(t.Context(), m)
			result <- err
		}()
		return result
	}
	var blockers, results []chan error
	for i := range int32(client.MaxRequests) {
		blockers = append(blockers, send(client.Message{Topic: "nowhere"}))
		require.Eventually(t, func() bool { return held.Load() > i }, time.Minute, time.Millisecond)
	}
	for _, m := range messages {
		results = append(results, send(m))
	}
	require.Eventually(t, func() bool { return c.Queued() == len(messages) }, time.Minute, time.Millisecond)
	return append(results, blockers...)
}

func sales(n int) (messages []client.Message) {
	for range n {
		messages = append(messages, client.Message{Topic: "sales"})
	}
	return messages
}

// hang returns a handler that reads a request, closes entered, waits until the client
// disconnects, and closes left.
func hang(entered, left chan struct{}) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		close(entered)
		<-r.Context().Done()
		close(left)
	}
}
