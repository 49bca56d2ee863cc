package client_test

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/client"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/transport"
)

func TestEveryFieldArrives(t *testing.T) {
	n := &node{}
	id, err := connect(t, relay(n)).Send(t.Context(), client.Message{
		Topic:       "sales",
		ID:          `a "quoted" id`,
		Key:         "k",
		ContentType: "text/csv",
		Data:        []byte("a,b"),
		Delay:       time.Minute,
		ExpiresIn:   48 * time.Hour,
		Method:      "PUT",
		Path:        "/orders/1",
		Traceparent: "00-ab",
		Tracestate:  "a=b",
		Meta:        map[string]string{"Till": "3"},
		CloudEvent:  map[string]string{"type": "sale"},
	})
	require.NoError(t, err)
	got := n.messages()[0]
	assert.Equal(t, envelope.Envelope{
		ID: id, Topic: "sales", Origin: "shop", Time: got.Time, Key: "k", ContentType: "text/csv", Data: []byte("a,b"),
		Delay: time.Minute, ExpiresIn: 48 * time.Hour, Method: "PUT", Path: "/orders/1",
		Headers: []envelope.Header{
			{Name: "ce-type", Value: "sale"}, {Name: "relay-meta-till", Value: "3"},
			{Name: "traceparent", Value: "00-ab"}, {Name: "tracestate", Value: "a=b"},
		},
	}, got)
	assert.Equal(t, `a "quoted" id`, id)
}

func TestATopicAnEventsNameAndTheURLsQueryArrive(t *testing.T) {
	n := &node{}
	server := httptest.NewServer(relay(n))
	defer server.Close()
	id, err := newClient(t, server.URL+"/?site=3").Send(t.Context(),
		client.Message{Topic: "é/../b/", CloudEvent: map[string]string{"source": "/till/1", "id": "e1"}})
	require.NoError(t, err)
	got := n.messages()[0]
	want := []string{"/till/1#e1", "/till/1#e1", "é/../b/", "site=3"}
	assert.Equal(t, want, []string{id, got.ID, got.Topic, got.Query})
}

func TestPayloadAndContentTypeArriveExactly(t *testing.T) {
	n := &node{}
	c := connect(t, relay(n))
	for _, contentType := range []string{"", "application/json", "text/plain"} {
		for _, data := range []string{"", "{\n \"a\": 1\n}\n", ` "text" `, "{broken", "\xff\x00"} {
			id, err := c.Send(t.Context(), client.Message{Topic: "sales", ContentType: contentType, Data: []byte(data)})
			require.NoError(t, err)
			got := n.messages()[len(n.messages())-1]
			assert.Equal(t, []string{id, contentType, data}, []string{got.ID, got.ContentType, string(got.Data)})
		}
	}
}

func TestConcurrentCallsShareARequest(t *testing.T) {
	n := &node{}
	for _, result := range crowd(t, n, sales(50))[:50] {
		require.NoError(t, <-result)
	}
	assert.Len(t, n.messages(), 50)
	assert.Equal(t, 1, n.commits)
}

func TestABadMessageFailsOnlyItsOwnCall(t *testing.T) {
	n := &node{}
	messages := sales(20)
	messages[3].Topic = "nowhere"
	messages[11].Data = make([]byte, 1<<20+1)
	want := map[int]error{3: client.ErrUnrouted, 11: client.ErrTooLarge}
	for i, result := range crowd(t, n, messages)[:20] {
		assert.ErrorIs(t, <-result, want[i], "message %d", i)
	}
	assert.Len(t, n.messages(), 18)
}

func TestAFullDestinationHoldsUpOnlyItsOwnTopic(t *testing.T) {
	n := &node{}
	results := crowd(t, n, append(sales(5), client.Message{Topic: "full"}))
	for _, result := range results[:5] {
		require.NoError(t, <-result)
	}
	assert.Equal(t, 1, n.commits, "they went together, and did not wait for a retry")
	assert.Empty(t, results[5])
}

func TestInvalidMessagesNeverLeave(t *testing.T) {
	c := connect(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a request was made") }))
	for _, m := range []client.Message{
		{}, {Topic: "a", ID: "\n"}, {Topic: "a", Path: "/../x"}, {Topic: "a", Delay: -1},
		{Topic: "a", Meta: map[string]string{"a": "1", "A": "2"}},
	} {
		_, err := c.Send(t.Context(), m)
		assert.ErrorIs(t, err, client.ErrInvalid)
	}
	_, err := c.Send(t.Context(), client.Message{Topic: "a", Data: make([]byte, envelope.MaxData+1)})
	assert.ErrorIs(t, err, client.ErrTooLarge)
}

func TestRetriesKeepTheID(t *testing.T) {
	n := &node{}
	var tries atomic.Int32
	c := connect(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch tries.Add(1) {
		case 1: // the message is stored, but the reply is lost
			relay(n).ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		case 2:
			w.WriteHeader(http.StatusServiceUnavailable)
		case 3: // a 200 from a server that is not a relay
			_, _ = io.WriteString(w, "{}")
		default:
			relay(n).ServeHTTP(w, r)
		}
	}))
	id, err := c.Send(t.Context(), client.Message{Topic: "sales"})
	require.NoError(t, err)
	require.Len(t, n.messages(), 2)
	assert.Equal(t, []string{id, id}, []string{n.messages()[0].ID, n.messages()[1].ID})
}

func TestACallThatEndsWhileRetryingSaysWhy(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var tries atomic.Int32
	c := connect(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if tries.Add(1) == 2 {
			cancel()
		}
		w.Header().Set("Retry-After", "0")
		transport.WriteProblem(w, http.StatusServiceUnavailable, "the disk is full")
	}))
	id, err := c.Send(ctx, client.Message{Topic: "sales"})
	assert.NotEmpty(t, id)
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, err, client.ErrUnavailable)
	assert.ErrorContains(t, err, "the disk is full")
}

func TestCancellingTheLastCallerDropsTheRequest(t *testing.T) {
	entered := make(chan struct{})
	left := make(chan struct{})
	c := connect(t, hang(entered, left))
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-entered; cancel() }()
	_, err := c.Send(ctx, client.Message{Topic: "sales"})
	assert.ErrorIs(t, err, context.Canceled)
	<-left
}

func TestCloseEndsCalls(t *testing.T) {
	entered := make(chan struct{})
	c := connect(t, hang(entered, make(chan struct{})))
	go func() { <-entered; _ = c.Close() }()
	for range 2 {
		_, err := c.Send(t.Context(), client.Message{Topic: "sales"})
		assert.ErrorIs(t, err, client.ErrClosed)
	}
}

func TestTokenComesFromTheURLOrAnOption(t *testing.T) {
	guarded := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer right:token" {
			transport.WriteProblem(w, http.StatusUnauthorized, "wrong token")
			return
		}
		relay(&node{}).ServeHTTP(w, r)
	})
	server := httptest.NewServer(http.StripPrefix("/relay", guarded))
	defer server.Close()
	send := func(token string, options ...client.Option) error {
		url := strings.Replace(server.URL, "//", "//"+token+"@", 1) + "/relay/"
		_, err := newClient(t, url, options...).Send(t.Context(), client.Message{Topic: "sales"})
		return err
	}
	assert.NoError(t, send("right:token"))
	assert.NoError(t, send("stale-token", client.WithToken("right:token")))

	err := send("stale-token")
	require.ErrorIs(t, err, client.ErrUnauthorized)
	assert.NotContains(t, err.Error(), "stale-token")
	problem, _ := errors.AsType[*transport.Problem](err)
	assert.Equal(t, &transport.Problem{Title: "Unauthorized", Status: 401, Detail: "wrong token"}, problem)
}

func TestAnUntrustedCertificateIsNotRetried(t *testing.T) {
	server := httptest.NewUnstartedServer(relay(&node{}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	_, err := newClient(t, server.URL).Send(t.Context(), client.Message{Topic: "sales"})
	assert.ErrorContains(t, err, "certificate")

	trusting := newClient(t, server.URL, client.WithHTTPClient(server.Client()))
	_, err = trusting.Send(t.Context(), client.Message{Topic: "sales"})
	assert.NoError(t, err)
}

func TestABadURLIsRefusedWithoutQuotingIt(t *testing.T) {
	for _, url := range []string{"", "127.0.0.1:7070", "ftp://secret@host", "http://secret@host:port"} {
		_, err := client.New(url)
		require.Error(t, err, url)
		assert.NotContains(t, err.Error(), "secret")
	}
}

// BenchmarkSend has 64 goroutines send one message a call to a handler that stores nothing.
func BenchmarkSend(b *testing.B) {
	n := &node{discard: true}
	c := connect(b, relay(n))
	m := client.Message{
		Topic:       "sales",
		ContentType: "application/json",
		Data:        []byte(`"` + strings.Repeat("x", 254) + `"`),
	}
	var sent atomic.Int64
	var wg sync.WaitGroup
	b.ReportAllocs()
	for range 64 {
		wg.Go(func() {
			for sent.Add(1) <= int64(b.N) {
				if _, err := c.Send(b.Context(), m); err != nil {
					b.Error(err)
				}
			}
		})
	}
	wg.Wait()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
	b.ReportMetric(float64(b.N)/float64(n.commits), "msg/request")
}

func TestATokenThatEndsTheHostEarlyIsRefused(t *testing.T) {
	addresses := []string{"https://user:12/s3cr3t@host", "https://ab?s3cr3t@host", "https://ab#s3cr3t@host"}
	for _, address := range addresses {
		_, err := client.New(address)
		require.ErrorContains(t, err, "percent-encode the token")
		assert.NotContains(t, err.Error(), "s3cr3t")
	}
}

func TestSendBatchStoresAllInOneCommitOrNone(t *testing.T) {
	n := &node{}
	c := connect(t, relay(n))
	ids, err := c.SendBatch(t.Context(), sales(3))
	require.NoError(t, err)
	_, err = c.SendBatch(t.Context(), append(sales(2), client.Message{Topic: "nowhere"}))
	require.ErrorIs(t, err, client.ErrUnrouted)
	_, err = c.SendBatch(t.Context(), append(sales(2), client.Message{}))
	require.ErrorContains(t, err, "message 3: invalid message")

	require.Len(t, n.messages(), 3)
	for i, m := range n.messages() {
		assert.Equal(t, ids[i], m.ID)
	}
	assert.Equal(t, 1, n.commits)
}

func TestARelayThatReadsTheBatchAsJSONIsNoFaultOfTheMessage(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var requests atomic.Int32
	h := relay(&node{})
	c := connect(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Content-Type")
		if requests.Add(1) > 1 {
			cancel()
		}
		h.ServeHTTP(w, r)
	}))
	_, err := c.Send(ctx, client.Message{Topic: "sales"})
	require.ErrorIs(t, err, client.ErrUnavailable)
	require.NotErrorIs(t, err, client.ErrInvalid)
	assert.ErrorContains(t, err, "upgrade it")
}
