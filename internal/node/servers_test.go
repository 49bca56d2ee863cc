package node_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/redistest"
)

func TestEveryClientTakesAPrivateAuthorityAndACertificate(t *testing.T) {
	t.Parallel()
	certs := redistest.NewTLS(t)
	redis := certs.Start(t)
	redis.Do("set", "flags:go", "1")
	pair, err := tls.LoadX509KeyPair(certs.Cert, certs.Key)
	require.NoError(t, err)
	monitor := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	monitor.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert}
	monitor.StartTLS()
	defer monitor.Close()

	const config = `
dedupe: {redis: %q, tls: &tls {ca: %q, cert: %[2]q, key: %q}}
destinations:
  - name: own
    sink: file:$DIR/out
    send_when: {all: [{http: %q, tls: *tls}, {redis: &flag {url: %q, key: "flags:go"}, tls: *tls}]}
  - name: inherited
    sink: %q
    tls: *tls
    send_when: {all: [{http: %[4]q}, {redis: *flag}]}
`
	dedupe := redistest.As(redistest.Dedupe, redis.URL())
	flags := redistest.As(redistest.Condition, redis.URL()+"/0")
	stream := redistest.As(redistest.Stream, redis.URL()) + "/2?stream=inbox"
	r := start(t, config, dedupe, certs.Cert, certs.Key, monitor.URL, flags, stream)
	r.send(line("a"), line("a"), line("b"))
	r.drain()
	assert.Equal(t, []string{"a", "b"}, r.ids("out"))
	assert.EqualValues(t, 2, certs.Open(t, redis.URL()+"/2").XLen(t.Context(), "inbox").Val())
	redis.RequireNoDenials()
}

func TestABacklogDrainsIntoARedisWithLimits(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--proto-max-bulk-len", "1mb")
	url := redistest.StartLimited(t, redis, func(r redistest.Request) string {
		if r.Arguments > 3999 {
			return "ERR too many arguments"
		}
		return ""
	})
	// The retry delay is an hour, so the test passes only if the node never waits for a retry.
	r := start(t, "retry: {initial: 1h}\ndestinations: [{sink: '%s?stream=inbox'}]", url)
	_, before := series("a", 5000)
	_, after := series("b", 10)
	r.send(append(append(before, line("large", "data", strings.Repeat("x", 2<<20))), after...)...)
	r.awaitCounts(0, 5010, 1)
	assert.Equal(t, map[string]string{"large": api.TooLarge}, r.reasons())
	assert.EqualValues(t, 5010, redis.Do("xlen", "inbox"))
}

func TestNamesStayTextAtEverySink(t *testing.T) {
	t.Parallel()
	const origin = "दुकान-१२"
	topics := []string{"a/../b", "../../up", "/", "a//b/", "温度/हिन्दी"}
	calls := make(chan *http.Request, len(topics))
	hook := serve(t, func(_ http.ResponseWriter, r *http.Request) { calls <- r })
	redis := redistest.Start(t)
	r := start(t, `
name: %s
dedupe: {redis: %q}
destinations:
  - {name: hook, sink: "%s/in/hook?a=b c", concurrency: 1}
  - {name: file, sink: "file:$DIR/files/out"}
  - {name: stream, sink: "%[2]s/1?stream=inbox"}
`, origin, redis.URL(), hook.URL)
	for _, topic := range topics {
		r.send(fmt.Sprintf(`{"topic": %q, "key": "k", "data": 1}`, topic))
	}
	r.drain()

	streams := redistest.Open(t, redis.URL()+"/1")
	entries := streams.XRange(t.Context(), "inbox", "-", "+").Val()
	lines := strings.Split(r.read("files/out"), "\n")
	require.Len(t, entries, len(topics))
	for i, topic := range topics {
		call := <-calls
		assert.Equal(t, "/in/hook?a=b%20c", call.RequestURI)
		want := []any{topic, origin}
		assert.Equal(t, want, []any{call.Header.Get("Relay-Topic"), call.Header.Get("Relay-Origin")})
		assert.Equal(t, want, []any{entries[i].Values["topic"], entries[i].Values["origin"]})
		assert.Equal(t, want, gjson.Get(lines[i], "[topic,origin]").Value())
	}
	assert.EqualValues(t, 2, streams.DBSize(t.Context()).Val(), "the stream and its mark")
	files, err := os.ReadDir(r.path("files"))
	require.NoError(t, err)
	assert.Len(t, files, 1)
}
