package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/transport"
)

func order() *envelope.Envelope {
	return &envelope.Envelope{
		ID:          "order-1",
		Topic:       "sales",
		Origin:      "store-12",
		ContentType: "application/json",
		Data:        []byte(`{"n": 1}`),
	}
}

// pipes is a listener whose connections are in memory. They have no buffers, and work in virtual time.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}
func (p pipes) Close() error   { close(p); return nil }
func (p pipes) Addr() net.Addr { return &net.TCPAddr{} }

func (p pipes) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	p <- server
	return client, nil
}

// webhookTo returns a webhook sink whose requests all go to the given handler, over connections in memory.
func webhookTo(t *testing.T, opts Options, handler http.HandlerFunc) *Sink {
	listener := make(pipes)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	opts.Client = &http.Client{Transport: &http.Transport{DialContext: listener.dial}}
	t.Cleanup(func() { _ = server.Close() })
	if opts.URL == "" {
		opts.URL = "http://app.test/hook"
	}
	w, err := New(opts)
	require.NoError(t, err)
	return w
}

func TestWebhookWaitsThirtySecondsAndNamesTheSetting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := webhookTo(t, Options{}, func(_ http.ResponseWriter, r *http.Request) {
			wait, _ := time.ParseDuration(r.Header.Get("Relay-Id"))
			time.Sleep(wait)
		})
		assert.Equal(t, sink.Delivered, w.Call(t.Context(), &envelope.Envelope{ID: "29s"}, 1).Outcome)
		late := w.Call(t.Context(), &envelope.Envelope{ID: "31s"}, 1)
		assert.ErrorContains(t, late.Err, "for 30s; if it needs longer, raise the destination's timeout")
		time.Sleep(time.Minute) // let the server's handler finish before the test ends
	})
}

func TestWebhookOutcomeByStatus(t *testing.T) {
	opts := Options{DeadOn: []int{422, 403}, SuccessOn: []int{409, 303}}
	w := webhookTo(t, opts, func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.Header.Get("Relay-Id"))
		assert.Equal(t, "/hook", r.URL.Path)
		w.Header().Set("Location", "/elsewhere")
		w.Header().Set("Retry-After", "7")
		w.WriteHeader(status)
	})
	for outcome, statuses := range map[sink.Outcome][]int{
		sink.Delivered: {200, 204, 409, 303},
		sink.Refused:   {422, 403},
		sink.Failed:    {400, 408, 500},
		sink.Down:      {301, 307, 401, 404, 407, 429, 502, 503, 504},
	} {
		for _, status := range statuses {
			reply := w.Call(t.Context(), &envelope.Envelope{ID: strconv.Itoa(status)}, 1)
			assert.Equal(t, outcome, reply.Outcome, status)
			assert.Equal(t, outcome == sink.Delivered, reply.Err == nil)
			if reply.Err != nil {
				assert.ErrorContains(t, reply.Err, strconv.Itoa(status))
				assert.Equal(t, 7*time.Second, reply.RetryAfter)
			}
		}
	}
}

func TestWebhookNeverResendsByItself(t *testing.T) {
	for _, method := range []string{"POST", "GET", "DELETE"} {
		for _, size := range []int{0, 10, 2 * smallBody} {
			synctest.Test(t, func(t *testing.T) {
				var calls atomic.Int32
				w := webhookTo(t, Options{Allow: []string{"* /"}}, func(_ http.ResponseWriter, r *http.Request) {
					body, _ := io.ReadAll(r.Body)
					assert.Len(t, body, size)
					assert.Empty(t, r.TransferEncoding)
					assert.NotEmpty(t, r.Header.Get("Idempotency-Key"))
					if calls.Add(1)%2 == 0 {
						panic(http.ErrAbortHandler)
					}
				})
				e := order()
				e.Method = method
				e.Data = make([]byte, size)
				for idle, want := range map[time.Duration]sink.Outcome{0: sink.Failed, time.Minute: sink.Down} {
					require.Equal(t, sink.Delivered, w.Call(t.Context(), e, 1).Outcome)
					time.Sleep(idle)
					reply := w.Call(t.Context(), e, 1)
					assert.Equal(t, want, reply.Outcome, "%s of %d bytes, idle for %s", method, size, idle)
				}
				assert.EqualValues(t, 4, calls.Load())
			})
		}
	}
}

func TestWebhookTimeoutIsTimeWithoutProgress(t *testing.T) {
	large := order()
	large.Data = make([]byte, 1<<20)
	hang := func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}
	slowReader := func(_ http.ResponseWriter, r *http.Request) {
		for err := error(nil); err == nil; time.Sleep(time.Second) {
			_, err = io.CopyN(io.Discard, r.Body, 16<<10)
		}
	}
	buffering := func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		time.Sleep(15 * time.Second)
	}
	trickle := func(w http.ResponseWriter, _ *http.Request) {
		for http.NewResponseController(w).Flush() == nil {
			time.Sleep(3 * time.Second)
			_, _ = w.Write([]byte("."))
		}
	}
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		e       *envelope.Envelope
		attempt int
		want    sink.Outcome
		seconds float64
	}{
		"hung":                  {hang, order(), 5, sink.Failed, 10},
		"hung on a large body":  {hang, large, 1, sink.Failed, 10},
		"slow upload":           {slowReader, large, 1, sink.Delivered, 65},
		"buffered, on a retry":  {buffering, large, 2, sink.Delivered, 15},
		"a reply that trickles": {trickle, order(), 1, sink.Delivered, 10},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			w := webhookTo(t, Options{Timeout: 10 * time.Second}, c.handler)
			assert.Equal(t, c.want, w.Call(t.Context(), c.e, c.attempt).Outcome, name)
			assert.InDelta(t, c.seconds, time.Since(start).Seconds(), 1, name)
			time.Sleep(time.Minute) // let the server's handler finish before the test ends
		})
	}
}

func TestWebhookKeepsTheStartOfAnEndlessReplyWithoutSecrets(t *testing.T) {
	opts := Options{
		URL:            "http://me:hunter2@app.test/services/T0PS3CRETPATH?key=qu%20ery",
		SigningSecrets: []string{"signing-secret"},
		Headers:        map[string]string{"X-Token": "Bearer header-token"},
	}
	echo := "no route T0PS3CRETPATH for hunter2, qu ery, signing-secret, header-token "
	reply := webhookTo(t, opts, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusInternalServerError)
		_, err := fmt.Fprintf(w, "%-*s", replyBytes-6, echo)
		for err == nil {
			_, err = io.WriteString(w, "header-token")
		}
	}).Call(t.Context(), order(), 1)
	assert.Len(t, reply.Body, replyBytes)
	assert.Regexp(t, `^no route \*+ for \*+, \*+, \*+, \*+ +\*{6}$`, reply.Body)
}

func TestWebhookThatCannotBeReachedIsDown(t *testing.T) {
	start := func(config *tls.Config) *httptest.Server {
		s := httptest.NewUnstartedServer(nil)
		s.TLS = config
		s.Config.ErrorLog = log.New(io.Discard, "", 0)
		s.StartTLS()
		t.Cleanup(s.Close)
		return s
	}
	untrusted := start(nil)
	demanding := start(&tls.Config{ClientAuth: tls.RequireAnyClientCert})
	trustsDemanding := demanding.Client().Transport.(*http.Transport).TLSClientConfig
	dialing := func(dial transport.DialFunc) *http.Client { return transport.NewHTTPClient(dial, nil, 1) }
	refuse := func(context.Context, string, string) (net.Conn, error) { return nil, net.ErrClosed }
	hang := func(context.Context, string, string) (net.Conn, error) {
		<-t.Context().Done()
		return nil, net.ErrClosed
	}
	for cause, opts := range map[string]Options{
		"cannot connect": {URL: untrusted.URL, Client: dialing(refuse)},
		"no connection":  {URL: untrusted.URL, Client: dialing(hang), Timeout: time.Millisecond},
		"x509":           {URL: untrusted.URL},
		"certificate":    {URL: demanding.URL, Client: transport.NewHTTPClient(nil, trustsDemanding, 1)},
	} {
		opts.URL += "/hidden?hidden"
		w, err := New(opts)
		require.NoError(t, err)
		reply := w.Call(t.Context(), order(), 1)
		assert.Equal(t, sink.Down, reply.Outcome, reply.Err)
		assert.ErrorContains(t, reply.Err, cause)
		assert.NotContains(t, reply.Err.Error(), "hidden")
	}
}

func TestWebhookRefusesBadOptionsWithoutQuotingSecrets(t *testing.T) {
	const good = "http://app.test"
	for cause, opts := range map[string]Options{
		"URL":           {URL: "http://app.test/hidden%"},
		"line break":    {URL: good, Headers: map[string]string{"X-Token": "hidden\n"}},
		"name":          {URL: good, Headers: map[string]string{"X Token": "hidden"}},
		"relay sets it": {URL: good, Headers: map[string]string{"Idempotency-Key": "hidden"}},
		"base64":        {URL: good, SigningSecrets: []string{"whsec_hidden!"}},
		"ed25519":       {URL: good, SigningSecrets: []string{"whsk_hidden"}},
		"host name":     {URL: good, Headers: map[string]string{"host": "http://hidden/"}},
		"allow rule":    {URL: good, Allow: []string{"/orders"}},
	} {
		_, err := New(opts)
		require.ErrorContains(t, err, cause)
		assert.NotContains(t, err.Error(), "hidden")
	}
}

func BenchmarkWebhook(b *testing.B) {
	discard := func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }
	server := httptest.NewServer(http.HandlerFunc(discard))
	defer server.Close()
	client := transport.NewHTTPClient(nil, nil, 64)
	e := order()
	e.Data = make([]byte, 256)
	w, err := New(Options{URL: server.URL, Client: client})
	require.NoError(b, err)
	run := func(name string, call func() error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetParallelism(16)
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					if err := call(); err != nil {
						b.Error(err)
					}
				}
			})
		})
	}
	run("relay", func() error { return w.Call(context.Background(), e, 1).Err })
	run("plain", func() error {
		response, err := client.Post(server.URL, e.ContentType, bytes.NewReader(e.Data))
		if err != nil {
			return err
		}
		return response.Body.Close()
	})
}

func TestWebhookCheckDialsOnlyAfterAFailureToConnect(t *testing.T) {
	for want, c := range map[string]struct{ url, proxy string }{
		"app.test:443":            {url: "https://app.test/hook"},
		"[::1]:80":                {url: "http://[::1]/hook"},
		"xn--bcher-kva.test:8000": {url: "http://bücher.test:8000"},
		"proxy.test:3128":         {"https://app.test", "http://proxy.test:3128"},
		"proxy.test:1080":         {"https://app.test", "socks5://proxy.test"},
	} {
		var dialed []string
		refusal := net.ErrClosed
		through := &http.Transport{DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			dialed = append(dialed, address)
			conn, _ := net.Pipe()
			return conn, refusal
		}}
		if c.proxy != "" {
			through.Proxy = func(*http.Request) (*url.URL, error) { return url.Parse(c.proxy) }
		}
		w, err := New(Options{URL: c.url, Client: &http.Client{Transport: through}})
		require.NoError(t, err)
		require.NoError(t, w.Check(t.Context()))
		require.Empty(t, dialed)

		require.Equal(t, sink.Down, w.Call(t.Context(), order(), 1).Outcome)
		require.ErrorContains(t, w.Check(t.Context()), "cannot connect")
		refusal = nil
		require.NoError(t, w.Check(t.Context()))
		require.NoError(t, w.Check(t.Context()))
		assert.Equal(t, []string{want, want, want}, dialed, "the call and two checks")
	}
}
