package node_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
)

func (r *relay) hook(path, body string, header http.Header) int {
	target := r.url() + "/v1/inbound/" + path
	request, err := http.NewRequestWithContext(r.t.Context(), http.MethodPost, target, strings.NewReader(body))
	require.NoError(r.t, err)
	request.Header = header
	response, err := newClient(r.t).Do(request)
	require.NoError(r.t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func TestAnInboundWebhookCrossesTheLinkIntact(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		const theirs, ours, body = "whsec_dGhlaXJz", "whsec_b3Vycw==", "{\n  \"a\": \"\xff\" }\n"
		calls := make(chan *http.Request, 10)
		app := serve(t, func(_ http.ResponseWriter, r *http.Request) {
			data, _ := io.ReadAll(r.Body)
			assert.Equal(t, body, string(data))
			calls <- r
		})
		hq := start(t, "destinations: [{sink: '%s/hook?tenant=7', signing_secrets: %s}]", app.URL, ours)
		const config = `
auth: {token: t0ken}
inbound: [{name: pay, provider: standard-webhooks, secrets: %s}]
destinations: [{to: %q}]`
		edge := start(t, config, theirs, hq.url())

		signed := func(id string) http.Header {
			signer, _ := standardwebhooks.NewWebhook(theirs)
			now := time.Now()
			signature, _ := signer.Sign(id, now, []byte(body))
			return http.Header{
				"Webhook-Id":        {id},
				"Webhook-Timestamp": {fmt.Sprint(now.Unix())},
				"Webhook-Signature": {signature},
				"Content-Type":      {"application/json; charset=x"},
				"Content-Encoding":  {"gzip"},
				"User-Agent":        {"Pay/1"},
				"X-Event":           {"paid"},
				"Cookie":            {"c=1"},
				"Authorization":     {"Basic eDp5"},
				"Relay-Delay":       {"1h"},
				"Relay-Key":         {"forged"},
				"Relay-Origin":      {"forged"},
			}
		}
		assert.Equal(t, http.StatusUnauthorized, edge.hook("pay", body+" ", signed("a")))
		assert.Equal(t, http.StatusNotFound, edge.hook("other", body, signed("a")))
		assert.Zero(t, edge.status().Accepted)
		const withQuery = "pay/?b=%2F&a=1&a=2&tenant=8&_method=DELETE"
		for range 2 {
			assert.Equal(t, http.StatusAccepted, edge.hook(withQuery, body, signed("a")))
		}
		hq.await("the repeat to be dropped", func(s api.Status) bool {
			return s.Duplicates == 1 && s.Destinations[0].Delivered == 1
		})
		require.Len(t, calls, 1)

		call := <-calls
		assert.Equal(t, "/hook?tenant=7&b=%2F&a=1&a=2", call.RequestURI)
		for name, want := range map[string]string{
			"Content-Type": "application/json; charset=x", "Content-Encoding": "gzip", "User-Agent": "Pay/1",
			"X-Event": "paid", "Cookie": "", "Authorization": "",
			"Relay-Id": "a", "Relay-Topic": "pay", "Relay-Origin": edge.Node.Name(),
			"Relay-Key": "", "Relay-Inbound": "pay",
		} {
			assert.Equal(t, want, call.Header.Get(name), name)
		}
		for _, secret := range []string{theirs, ours} {
			verifier, _ := standardwebhooks.NewWebhook(secret)
			assert.NoError(t, verifier.Verify([]byte(body), call.Header))
		}

		require.NoError(t, edge.reload(config, ours, hq.url()))
		assert.Equal(t, http.StatusUnauthorized, edge.hook("pay", body, signed("b")))
	})
}

func TestAnInboundWebhookWithNoSecretIsGuardedAsProducersAre(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, `
limits: {message_bytes: 9}
inbound: [{name: open, provider: none}]
destinations: [{sink: 'file:$DIR/out'}]`)
		assert.Equal(t, http.StatusForbidden, r.hook("open", "x", http.Header{"Origin": {"https://other.example"}}))
		assert.Equal(t, http.StatusRequestEntityTooLarge, r.hook("open", "0123456789", http.Header{}))
		assert.Equal(t, http.StatusAccepted, r.hook("open?q=1", "x", http.Header{"X-Event": {"paid"}}))
		r.awaitCounts(0, 1, 0)
		assert.Contains(t, r.read("out"), `"query":"q=1","headers":{`)
		assert.Contains(t, r.read("out"), `"x-event":"paid"`)
	})
}

func TestAProducerCannotPoseAsAnInboundWebhook(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		calls := make(chan *http.Request, 10)
		app := serve(t, func(_ http.ResponseWriter, r *http.Request) { calls <- r })
		const config = "destinations: [{sink: '%s/hook', allow: [%s]}]"
		r := start(t, config, app.URL, "'* /*'")

		r.send(`{"id":"bare","topic":"t","data":1,"query":"admin=1","headers":{"Relay-Inbound":"pay"}}`)
		call := <-calls
		got := []string{call.RequestURI, call.Header.Get("Relay-Query"), call.Header.Get("Relay-Inbound")}
		assert.Equal(t, []string{"/hook", "admin=1", ""}, got)

		r.send(`{"id":"exported","topic":"t","data":1,"query":"q=1","headers":{"relay-inbound":"pay","x-tenant":"8"}}`)
		r.await("its end", func(s api.Status) bool { return s.Destinations[0].Delivered+s.Destinations[0].Dead == 2 })
		require.Empty(t, calls)
		assert.Equal(t, api.Refused, r.reasons()["exported"])

		require.NoError(t, r.reload(config, app.URL, "headers"))
		r.run(r.ReplayDead, api.Filter{ID: "exported"})
		call = <-calls
		got = []string{call.RequestURI, call.Header.Get("X-Tenant"), call.Header.Get("Relay-Inbound")}
		assert.Equal(t, []string{"/hook?q=1", "8", ""}, got)
	})
}
