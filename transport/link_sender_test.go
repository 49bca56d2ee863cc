package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
)

func senderTo(t *testing.T, timeout time.Duration, peers ...Peer) *Sender {
	s := NewSender(SenderOptions{Peers: peers, Timeout: timeout, PostOnly: true})
	t.Cleanup(s.Close)
	return s
}

func failedSend(t *testing.T, s *Sender, b *envelope.Batch) *SendError {
	t.Helper()
	_, err := s.Send(t.Context(), b)
	failure, ok := errors.AsType[*SendError](err)
	require.True(t, ok, "got %v", err)
	return failure
}

func TestABatchCrossesTheLink(t *testing.T) {
	n := &fakeNode{}
	h := http.StripPrefix("/relay", NewHandler(n, Options{}))
	url := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "Bearer s3cret", r.Header.Get("Authorization"))
		h.ServeHTTP(w, r)
	}))
	withSecrets := strings.Replace(url, "//", "//s3cret@", 1) + "/relay/?key=s3cret#sha256=x"
	s := senderTo(t, time.Minute, Peer{URL: withSecrets, Token: "s3cret"})
	assert.Equal(t, url+"/relay", s.Target())
	require.NoError(t, s.Check(t.Context()))

	sent := []*envelope.Batch{batchOf(10), batchOf(20), batchOf(1 << 20), {}}
	for _, b := range sent {
		ack, err := s.Send(t.Context(), b)
		require.NoError(t, err)
		previous := envelope.Mark{Lane: b.To.Lane, Position: b.From}
		assert.Equal(t, envelope.Ack{Receiver: "hq", Previous: previous, Taken: true, Address: s.Target()}, ack)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for i, b := range n.batches {
		b.Skew = 0
		b.InUse = sent[i].InUse
		assert.Equal(t, sent[i], b)
	}
}

func TestSomeoneElsesAnswerIsNeitherAnAcknowledgementNorHealth(t *testing.T) {
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{
			200,
			"<html>\n\x1b[31mLog in" + strings.Repeat("!", 5000),
			`captive portal or another server may be in the way: 200 OK: "<html> [31mLog in!`,
		},
		{200, "", "captive portal"},
		{200, "{}", "captive portal"},
		{200, `{"status":"ok"}`, "captive portal"},
		{204, "", "captive portal"},
		{302, "", `302 Found: a redirect to "portal.invalid"`},
		{401, `{"detail":"the token was revoked\n"}`, "401 Unauthorized: the token was revoked"},
		{500, "you sent Bearer s3cret-token", "you sent Bearer [token]"},
	} {
		url := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "http://portal.invalid/login?session=1")
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, c.body)
		}))
		s := senderTo(t, time.Minute, Peer{URL: url, Token: "s3cret-token"})
		failure := failedSend(t, s, batchOf(1))
		assert.Equal(t, &SendError{Err: failure.Err, Status: c.status}, failure)
		for _, err := range []error{failure, s.Check(t.Context())} {
			require.ErrorContains(t, err, c.want)
			assert.Less(t, len(err.Error()), 300)
		}
	}
}

func TestACachedAcknowledgementDoesNotCount(t *testing.T) {
	var cached atomic.Pointer[httptest.ResponseRecorder]
	s := senderTo(t, time.Minute, Peer{URL: serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fresh := httptest.NewRecorder()
		NewHandler(&fakeNode{}, Options{}).ServeHTTP(fresh, r)
		cached.CompareAndSwap(nil, fresh)
		_, _ = w.Write(cached.Load().Body.Bytes())
	}))})
	b := batchOf(1)
	_, err := s.Send(t.Context(), b)
	require.NoError(t, err)
	assert.ErrorContains(t, failedSend(t, s, b), "another request")
}

func TestFailuresSayWhatToDoNext(t *testing.T) {
	check := func(p Peer, want SendError) {
		t.Helper()
		got := failedSend(t, senderTo(t, time.Minute, p), batchOf(100_000))
		want.Err = got.Err
		assert.Equal(t, want, *got)
	}

	unavailable := NewHandler(&fakeNode{err: ErrUnavailable}, Options{})
	check(Peer{URL: serve(t, unavailable)}, SendError{Status: 503, RetryAfter: time.Second})

	limited := NewHandler(&fakeNode{}, Options{LinkMessageBytes: 1})
	check(Peer{URL: serve(t, limited)}, SendError{Status: 413, TooLarge: true, Shrink: true})

	resets := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	check(Peer{URL: serve(t, resets)}, SendError{Shrink: true})
	refuse := func(context.Context, string, string) (net.Conn, error) { return nil, syscall.ECONNREFUSED }
	check(Peer{URL: "http://127.0.0.1", Client: NewHTTPClient(refuse, nil, 1)}, SendError{NotSent: true})
}

// A switchedPeer is a test relay with two switches: one fails its health checks, and one fails its batches.
type switchedPeer struct {
	Peer
	unhealthy, failing atomic.Bool
}

func newSwitchedPeer(t *testing.T) *switchedPeer {
	p := &switchedPeer{}
	h := NewHandler(&fakeNode{}, Options{})
	p.URL = serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p.unhealthy.Load() || (p.failing.Load() && r.URL.Path == linkPath) {
			WriteProblem(w, http.StatusServiceUnavailable, "broken")
			return
		}
		h.ServeHTTP(w, r)
	}))
	return p
}

func TestFailoverStaysWithThePeerThatWorks(t *testing.T) {
	a := newSwitchedPeer(t)
	b := newSwitchedPeer(t)
	c := newSwitchedPeer(t)
	s := senderTo(t, time.Minute, a.Peer, b.Peer, c.Peer)
	checkPicks := func(want *switchedPeer) {
		t.Helper()
		require.NoError(t, s.Check(t.Context()))
		require.Equal(t, want.URL, s.Target())
	}
	checkPicks(a)
	a.unhealthy.Store(true)
	b.unhealthy.Store(true)
	checkPicks(c)
	a.unhealthy.Store(false)
	checkPicks(c)

	// Two failed sends with a success between them must not make the sender move to another peer.
	for _, fails := range []bool{true, false, true} {
		c.failing.Store(fails)
		_, err := s.Send(t.Context(), batchOf(1))
		require.Equal(t, fails, err != nil)
		checkPicks(c)
	}
	require.Equal(t, 503, failedSend(t, s, batchOf(1)).Status)
	checkPicks(a)

	a.unhealthy.Store(true)
	c.unhealthy.Store(true)
	const broken = "503 Service Unavailable: broken"
	allBroken := fmt.Sprintf("%s: %s; %s: %[2]s; %[4]s: %[2]s", a.URL, broken, b.URL, c.URL)
	assert.EqualError(t, s.Check(t.Context()), allBroken)
}
