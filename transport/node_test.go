package transport

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
)

// A fakeNode keeps what it accepts in memory, and routes every topic but "nowhere".
type fakeNode struct {
	err error // if set, every call fails with this error

	mu      sync.Mutex
	stored  []envelope.Envelope
	batches []*envelope.Batch
	origin  string             // the origin that came with the last batch
	news    []envelope.Receipt // the receipts that the node's watcher will push
	changed func()
}

func (*fakeNode) Name() string                 { return "shop" }
func (*fakeNode) Routes(topic string) bool     { return topic != "nowhere" }
func (n *fakeNode) Begin() Staging             { return &fakeStaging{node: n} }
func (n *fakeNode) Health() error              { return n.err }
func (n *fakeNode) Live(context.Context) error { return nil }

func (n *fakeNode) Accept(e *envelope.Envelope) error { return n.store(e.Clone()) }

func (n *fakeNode) store(envelopes ...envelope.Envelope) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.err == nil {
		n.stored = append(n.stored, envelopes...)
	}
	return n.err
}

func (n *fakeNode) Receive(b *envelope.Batch, origin string) (envelope.Ack, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	kept := *b
	kept.Blocks = nil
	for _, block := range b.Blocks {
		kept.Blocks = append(kept.Blocks, slices.Clone(block))
	}
	n.batches = append(n.batches, &kept)
	n.origin = origin
	return envelope.Ack{Receiver: "hq", Previous: envelope.Mark{Lane: b.To.Lane, Position: b.From}, Taken: true}, n.err
}

func (n *fakeNode) Watch(changed func()) Watcher {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.changed = changed
	return fakeWatcher{n}
}

// push makes the fake node send a receipt, without being asked, on the stream that was opened last.
func (n *fakeNode) push(r envelope.Receipt) {
	n.mu.Lock()
	n.news = append(n.news, r)
	changed := n.changed
	n.mu.Unlock()
	changed()
}

type fakeWatcher struct{ *fakeNode }

func (fakeWatcher) Watch(uint64) {}

func (w fakeWatcher) Take(uint64) (r envelope.Receipt) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.news) > 0 {
		r = w.news[0]
		w.news = w.news[1:]
	}
	return r
}

type fakeStaging struct {
	node   *fakeNode
	staged []envelope.Envelope
}

func (s *fakeStaging) Add(envelopes []envelope.Envelope) {
	for _, e := range envelopes {
		s.staged = append(s.staged, e.Clone())
	}
}

func (s *fakeStaging) Commit() error { return s.node.store(s.staged...) }

// serve runs h on loopback and returns its URL.
func serve(t testing.TB, h http.Handler) string {
	server := httptest.NewUnstartedServer(nil)
	server.Config = NewServer(h, nil)
	server.Start()
	t.Cleanup(server.Close)
	return server.URL
}

// call passes a request directly to a handler, without a network. header lists a name, its value, the next name, and so
// on.
func call(h http.Handler, method, path string, body io.Reader, header ...string) *http.Response {
	req := httptest.NewRequest(method, path, body)
	for i := 0; i < len(header); i += 2 {
		req.Header.Add(header[i], header[i+1])
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, req)
	return w.Result()
}

func post(h http.Handler, path, body string, header ...string) *http.Response {
	return call(h, http.MethodPost, path, strings.NewReader(body), header...)
}

func bodyOf(t require.TestingT, resp *http.Response) string {
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return string(body)
}

func requireProblem(t *testing.T, resp *http.Response, status int, detail string) {
	t.Helper()
	defer resp.Body.Close()
	err := ReadProblem(resp)
	require.Equal(t, status, resp.StatusCode, err)
	require.Equal(t, problemType, resp.Header.Get("Content-Type"))
	require.ErrorContains(t, err, detail)
}

// A pipeListener is a net.Listener whose connections are in memory, so that a test can run in virtual time.
type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
}

// servePipes runs a server on in-memory connections until the test ends, and returns a function that dials it.
func servePipes(t *testing.T, server *http.Server) DialFunc {
	l := &pipeListener{make(chan net.Conn), make(chan struct{})}
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() { _ = server.Close() })
	return func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		l.conns <- far
		return near, nil
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error   { close(l.closed); return nil }
func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{} }
