package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"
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

// pipes is a listener whose connections have no buffers, and work in virtual time.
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

// webhookTo returns a webhook whose every connection leads, in memory, to handler.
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

// requestFor returns what a server sees of e, or nil if no call is made.
func requestFor(t *testing.T, opts Options, e *envelope.Envelope) (*http.Request, []byte, sink.Reply) {
	var seen *http.Request
	var body []byte
	reply := webhookTo(t, opts, func(_ http.ResponseWriter, r *http.Request) {
		seen = r
		body, _ = io.ReadAll(r.Body)
	}).Call(t.Context(), e, 3)
	return seen, body, reply
}

func TestWebhookGetsTheBytesAndHeaders(t *testing.T) {
	e := order()
	e.Key = "till-4"
	e.Headers = []envelope.Header{{Name: "ce-type", Value: "sale"}, {Name: "relay-meta-tenant", Value: "theirs"}}
	opts := Options{
		URL:     "http://me:pass@app.test/hook?a=1",
		Headers: map[string]string{"relay-meta-tenant": "ours", "Host": "inner"},
	}
	r, body, reply := requestFor(t, opts, e)
	assert.Equal(t, sink.Reply{Outcome: sink.Delivered, Status: 200}, reply)
	assert.Equal(t, "POST inner/hook?a=1", r.Method+" "+r.Host+r.RequestURI)
	assert.Equal(t, e.Data, body)
	assert.Equal(t, http.Header{
		"Content-Type": {
			"application/json",
		},
		"Content-Length":  {"8"},
		"Accept-Encoding": {"gzip"},
		"User-Agent":      {"relay"},
		"Relay-Id": {
			"order-1",
		},
		"Relay-Topic":   {"sales"},
		"Relay-Origin":  {"store-12"},
		"Relay-Key":     {"till-4"},
		"Relay-Attempt": {"3"},
		"Idempotency-Key": {
			"6fca7aacbc48ca5477f29be413b53611",
		},
		"Ce-Type":           {"sale"},
		"Relay-Meta-Tenant": {"ours"},
		"Authorization":     {"Basic bWU6cGFzcw=="},
	}, r.Header)
	assert.NotEqual(
		t,
		idempotencyKey(&envelope.Envelope{Origin: "ab", Topic: "c"}),
		idempotencyKey(&envelope.Envelope{Origin: "a", Topic: "bc"}),
	)
}

func TestWebhookSignaturesVerifyWithEverySecret(t *testing.T) {
	current := "whsec_" + base64.StdEncoding.EncodeToString([]byte("the current signing key"))
	plain := "an older secret"
	r, body, _ := requestFor(t, Options{SigningSecrets: []string{current, plain}}, order())
	assert.Equal(t, r.Header.Get("Idempotency-Key"), r.Header.Get("Webhook-Id"))
	first, err := standard.NewWebhook(current)
	require.NoError(t, err)
	second, err := standard.NewWebhookRaw([]byte(plain))
	require.NoError(t, err)
	assert.NoError(t, first.Verify(body, r.Header))
	assert.NoError(t, second.Verify(body, r.Header))
	assert.Error(t, first.Verify(append(body, ' '), r.Header))
}

func TestWebhookSecretWithoutAPrefixVerifiesUnderEitherReading(t *testing.T) {
	secret := base64.StdEncoding.EncodeToString([]byte("a key of 25 bytes, padded"))
	r, body, _ := requestFor(t, Options{SigningSecrets: []string{secret}}, order())
	decoded, err := standard.NewWebhook(secret)
	require.NoError(t, err)
	asText, err := standard.NewWebhookRaw([]byte(secret))
	require.NoError(t, err)
	assert.NoError(t, decoded.Verify(body, r.Header))
	assert.NoError(t, asText.Verify(body, r.Header))
}

func TestWebhookGetsAProducersTextOnlyInHeaders(t *testing.T) {
	e := order()
	e.Topic = "a/../продажи"
	e.Origin = "店-12"
	e.Query = "admin=1&b=%20"
	e.Headers = []envelope.Header{
		{Name: "ce-subject", Value: "Euro € 😀"},
		{Name: "ce-x", Value: `"100%"`},
		{Name: "relay-meta-a", Value: "100% so"},
	}
	r, _, _ := requestFor(t, Options{URL: "http://app.test/hook?a=1"}, e)
	assert.Equal(t, "/hook?a=1", r.RequestURI)
	for name, want := range map[string]string{
		"Relay-Topic": e.Topic, "Relay-Origin": e.Origin, "Relay-Query": e.Query, "Relay-Meta-A": "100% so",
		"Ce-Subject": "Euro%20%E2%82%AC%20%F0%9F%98%80", "Ce-X": "%22100%25%22",
	} {
		assert.Equal(t, want, r.Header.Get(name))
	}
}

func TestReplayedConflictHasAKeyOfItsOwn(t *testing.T) {
	keys := map[string]bool{idempotencyKey(order()): true}
	for _, change := range []func(*envelope.Envelope){
		func(*envelope.Envelope) {},
		func(e *envelope.Envelope) { e.Data = []byte("other") },
		func(e *envelope.Envelope) { e.Key = "/x" },
		func(e *envelope.Envelope) { e.Path = "/x" },
		func(e *envelope.Envelope) { e.Query = "/x" },
		func(e *envelope.Envelope) { e.Method = "PUT" },
	} {
		e := order()
		e.Conflict = true
		change(e)
		key := idempotencyKey(e)
		assert.NotContains(t, keys, key)
		keys[key] = true
		e.Time = time.Now()
		e.Replay = true
		assert.Equal(t, key, idempotencyKey(e), "on another relay, or at another time")
	}
	assert.Contains(t, keys, "37f1b8730bc757bcf8819408dc04e65a", "applications store it")
	conflictIn := func(data string) string {
		return idempotencyKey(&envelope.Envelope{Conflict: true, ContentType: "application/json", Data: []byte(data)})
	}
	assert.Equal(t, conflictIn("{\n  \"a\": 1\n}\n"), conflictIn(`{"a":1}`), "as its exported line has it")
}

func TestWebhookWaitsThirtySecondsAndNamesTheSetting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := webhookTo(t, Options{}, func(_ http.ResponseWriter, r *http.Request) {
			wait, _ := time.ParseDuration(r.Header.Get("Relay-Id"))
			time.Sleep(wait)
		})
		assert.Equal(t, sink.Delivered, w.Call(t.Context(), &envelope.Envelope{ID: "29s"}, 1).Outcome)
		assert.ErrorContains(
			t,
			w.Call(t.Context(), &envelope.Envelope{ID: "31s"}, 1).Err,
			"for 30s; if it needs longer, raise the destination's timeout",
		)
		time.Sleep(time.Minute) // for the handler to end
	})
}

func TestWebhookOutcomeByStatus(t *testing.T) {
	w := webhookTo(
		t,
		Options{DeadOn: []int{422, 403}, SuccessOn: []int{409, 303}},
		func(w http.ResponseWriter, r *http.Request) {
			status, _ := strconv.Atoi(r.Header.Get("Relay-Id"))
			assert.Equal(t, "/hook", r.URL.Path)
			w.Header().Set("Location", "/elsewhere")
			w.Header().Set("Retry-After", "7")
			w.WriteHeader(status)
		},
	)
	for outcome, statuses := range map[sink.Outcome][]int{
		sink.Delivered: {200, 204, 409, 303}, sink.Refused: {422, 403}, sink.Failed: {400, 408, 500}, sink.Down: {301, 307, 401, 404, 407, 429, 502, 503, 504},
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

func TestWebhookCallsOnlyWhatIsAllowedBeneathItsURL(t *testing.T) {
	opts := Options{
		URL:   "http://app.test/api/?token=s3&a_b=1",
		Allow: []string{"PUT /orders/*", "* /ping", "DELETE /"},
	}
	for asked, want := range map[string]string{
		"POST ":             "POST /api/?token=s3&a_b=1",
		"DELETE ":           "DELETE /api/?token=s3&a_b=1",
		" /ping":            "POST /api/ping?token=s3&a_b=1",
		"PUT /orders/a%2Fb": "PUT /api/orders/a%2Fb?token=s3&a_b=1",
		"GET /ping?token=x&%54oken=x&token[]=x&a.b=2&v=2;token=x": "GET /api/ping?token=s3&a_b=1&v=2%3Btoken=x",

		"PUT ": "", "POST /orders/1": "", "PUT /admin?/orders/1": "", "PUT /orders/../admin": "", "PUT /orders/%2e%2e/admin": "",
	} {
		e := order()
		e.Method, e.Path, _ = strings.Cut(asked, " ")
		r, _, reply := requestFor(t, opts, e)
		if want == "" {
			assert.Nil(t, r, asked)
			assert.Equal(t, sink.Refused, reply.Outcome, asked)
			assert.Error(t, reply.Err)
		} else if assert.NoError(t, reply.Err) {
			assert.Equal(t, want, r.Method+" "+r.RequestURI)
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
					assert.Equal(
						t,
						want,
						w.Call(t.Context(), e, 1).Outcome,
						"%s of %d bytes, idle for %s",
						method,
						size,
						idle,
					)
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
			assert.Equal(
				t,
				c.want,
				webhookTo(
					t,
					Options{Timeout: 10 * time.Second},
					c.handler,
				).Call(t.Context(), c.e, c.attempt).
					Outcome,
				name,
			)
			assert.InDelta(t, c.seconds, time.Since(start).Seconds(), 1, name)
			time.Sleep(time.Minute) // for the handler to end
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
		"certificate":    {URL: demanding.URL, Client: &http.Client{Transport: transport.NewHTTPClient(nil, demanding.Client().Transport.(*http.Transport).TLSClientConfig, 1).Transport}},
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
	server := httptest.NewServer(
		http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }),
	)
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
