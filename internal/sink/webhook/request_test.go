package webhook

import (
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/sink"
)

// requestFor sends the message e to a test webhook. It returns the request and the body that the server got, and the
// sink's reply. The request is nil if the sink made no call.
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
		"Content-Type":      {"application/json"},
		"Content-Length":    {"8"},
		"Accept-Encoding":   {"gzip"},
		"User-Agent":        {"relay"},
		"Relay-Id":          {"order-1"},
		"Relay-Topic":       {"sales"},
		"Relay-Origin":      {"store-12"},
		"Relay-Key":         {"till-4"},
		"Relay-Attempt":     {"3"},
		"Idempotency-Key":   {"6fca7aacbc48ca5477f29be413b53611"},
		"Ce-Type":           {"sale"},
		"Relay-Meta-Tenant": {"ours"},
		"Authorization":     {"Basic bWU6cGFzcw=="},
	}, r.Header)

	key := idempotencyKey(&envelope.Envelope{Origin: "ab", Topic: "c"})
	assert.NotEqual(t, key, idempotencyKey(&envelope.Envelope{Origin: "a", Topic: "bc"}))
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

		// The sink must refuse the following methods and paths.
		"PUT ":                     "",
		"POST /orders/1":           "",
		"PUT /admin?/orders/1":     "",
		"PUT /orders/../admin":     "",
		"PUT /orders/%2e%2e/admin": "",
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
