package inbound

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	secret = "whsec_c2VjcmV0LWtleS1vZi1zb21lLWxlbmd0aA=="
	body   = `{"data": {"id": "inner"}, "id": "d-1", "event_id": "d-1"}`
)

func headers(pairs ...string) http.Header {
	h := http.Header{}
	for i := 0; i < len(pairs); i += 2 {
		h.Set(pairs[i], pairs[i+1])
	}
	return h
}

func mac(secret, text string) []byte {
	m := hmac.New(sha256.New, []byte(secret))
	m.Write([]byte(text))
	return m.Sum(nil)
}

func standard(family string) func(string, time.Time) http.Header {
	return func(secret string, at time.Time) http.Header {
		signer, _ := standardwebhooks.NewWebhook(secret)
		signature, _ := signer.Sign("d-1", at, []byte(body))
		return headers(
			family+"-id", "d-1",
			family+"-timestamp", fmt.Sprint(at.Unix()),
			family+"-signature", "v1a,AAAA v1,AAAA "+signature,
		)
	}
}

// senders has a function for each provider, which returns the headers with which that provider would sign the test's
// body.
var senders = map[string]func(secret string, at time.Time) http.Header{
	"github": func(secret string, _ time.Time) http.Header {
		return headers("X-GitHub-Delivery", "d-1", "X-Hub-Signature-256", fmt.Sprintf("sha256=%x", mac(secret, body)))
	},
	"shopify": func(secret string, _ time.Time) http.Header {
		signature := base64.StdEncoding.EncodeToString(mac(secret, body))
		return headers("X-Shopify-Webhook-Id", "d-1", "X-Shopify-Hmac-SHA256", signature)
	},
	"stripe": func(secret string, at time.Time) http.Header {
		signature := mac(secret, fmt.Sprint(at.Unix(), ".", body))
		return headers("Stripe-Signature", fmt.Sprintf("t=%d,v1=00,v1=%x,v0=zz", at.Unix(), signature))
	},
	"slack": func(secret string, at time.Time) http.Header {
		signature := fmt.Sprintf("v0=%x", mac(secret, fmt.Sprint("v0:", at.Unix(), ":", body)))
		return headers("X-Slack-Request-Timestamp", fmt.Sprint(at.Unix()), "X-Slack-Signature", signature)
	},
	"standard-webhooks":      standard("webhook"),
	"standard-webhooks svix": standard("svix"),
}

func newWebhook(t *testing.T, provider string, secrets ...string) *Webhook {
	w, err := New(Options{Name: "hook", Topic: "t", Provider: provider, Secrets: secrets})
	require.NoError(t, err)
	return w
}

func TestEachProviderIsVerifiedAndNamesItsMessage(t *testing.T) {
	for name, sign := range senders {
		t.Run(name, func(t *testing.T) {
			provider := strings.Fields(name)[0]
			now := time.Now()
			w := newWebhook(t, provider, "whsec_b2xk", secret)
			call, err := w.Open(sign(secret, now), []byte(body))
			require.NoError(t, err)
			e := call.Message
			assert.Equal(t, []string{"d-1", "t", body}, []string{e.ID, e.Topic, string(e.Data)})
			assert.True(t, e.HasProviderID())

			_, err = w.Open(sign(secret, now), []byte(body+" "))
			assert.ErrorContains(t, err, "signature is wrong")
			_, err = w.Open(sign("whsec_b3RoZXI=", now), []byte(body))
			assert.ErrorContains(t, err, "signature is wrong")
			_, err = w.Open(headers("Authorization", "Bearer "+secret), []byte(body))
			assert.ErrorContains(t, err, "not signed")

			for _, off := range []time.Duration{-6 * time.Minute, 6 * time.Minute} {
				_, err = w.Open(sign(secret, now.Add(off)), []byte(body))
				assert.Equal(t, provider == "github" || provider == "shopify", err == nil, "%s off: %v", off, err)
			}
		})
	}
}

// This test uses the example from GitHub's guide to validating webhook deliveries.
func TestGitHubsOwnExample(t *testing.T) {
	signed := headers("X-Hub-Signature-256", "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17")
	_, err := newWebhook(t, "github", "It's a Secret to Everybody").Open(signed, []byte("Hello, World!"))
	assert.NoError(t, err)
}

func TestAnIDThatIsNotSignedDoesNotReplaceOneThatIs(t *testing.T) {
	h := senders["standard-webhooks svix"](secret, time.Now())
	h.Set("Webhook-Id", "other")
	_, err := newWebhook(t, "standard-webhooks", secret).Open(h, []byte(body))
	assert.Error(t, err)
}

func TestNoneTakesATokenAndAnIDHeader(t *testing.T) {
	w, err := New(Options{Provider: None, Secrets: []string{"t0ken"}, IDHeader: "x-request-id"})
	require.NoError(t, err)
	basic := func(pair string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(pair)) }
	for authorization, admitted := range map[string]bool{
		"bearer t0ken":     true,
		basic("any:t0ken"): true,
		"":                 false,
		"Bearer t0ke":      false,
		basic("any:"):      false,
	} {
		call, err := w.Open(headers("Authorization", authorization, "X-Request-Id", "7"), nil)
		if assert.Equal(t, admitted, err == nil, authorization) && admitted {
			assert.Equal(t, "7", call.Message.ID)
			assert.NotContains(t, fmt.Sprint(call.Message.Headers), "authorization")
		}
	}
}
