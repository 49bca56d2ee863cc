package provider

import (
	"crypto/hmac"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"hash"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const secret = "whsec_c2VjcmV0LWtleS1vZi1zb21lLWxlbmd0aA=="

var body = []byte(`{"id": "e-1"}`)

func mac(h func() hash.Hash, prefix string) []byte {
	m := hmac.New(h, []byte(secret))
	m.Write(append([]byte(prefix), body...))
	return m.Sum(nil)
}

// signedNow returns the headers with which a provider signs the body at the present time.
func signedNow(name string) http.Header {
	now := fmt.Sprint(time.Now().Unix())
	switch name {
	case "stripe":
		return http.Header{"Stripe-Signature": {fmt.Sprintf("t=%s,v1=%x", now, mac(sha256.New, now+"."))}}
	case "slack":
		signature := fmt.Sprintf("v0=%x", mac(sha256.New, "v0:"+now+":"))
		return http.Header{"X-Slack-Request-Timestamp": {now}, "X-Slack-Signature": {signature}}
	}
	signer, _ := standardwebhooks.NewWebhook(secret)
	signature, _ := signer.Sign("e-1", time.Now(), body)
	return http.Header{name + "-Id": {"e-1"}, name + "-Timestamp": {now}, name + "-Signature": {signature}}
}

func TestOnlyWhatAProviderHasSignedIsSignedAgain(t *testing.T) {
	for _, name := range []string{"stripe", "slack", "Webhook", "Svix"} {
		synctest.Test(t, func(t *testing.T) {
			old := signedNow(name)
			time.Sleep(time.Hour)
			renewed := func(body []byte, secrets ...string) http.Header {
				header := old.Clone()
				NewRenewer(secrets).Renew(header, body)
				return header
			}
			assert.Equal(t, signedNow(name), renewed(body, "whsec_b3RoZXI=", secret))
			assert.Equal(t, old, renewed([]byte("forged"), secret))
			assert.Equal(t, old, renewed(body, "whsec_b3RoZXI=", ""))
		})
	}
}

func TestARequestWithTwoSignaturesKeepsBoth(t *testing.T) {
	const next = "whsec_bmV4dA=="
	header := signedNow("Webhook")
	keys, _ := StandardKeys(next)
	second := SignStandard(keys, "e-1", header.Get("Webhook-Timestamp"), body)
	header.Set("Webhook-Signature", header.Get("Webhook-Signature")+" "+second)
	NewRenewer([]string{secret, next}).Renew(header, body)
	for _, secret := range []string{secret, next} {
		verifier, _ := standardwebhooks.NewWebhook(secret)
		assert.NoError(t, verifier.Verify(body, header))
	}
}

func TestAnyHMACCanBeDescribed(t *testing.T) {
	for described, value := range map[Signature]string{
		{}:                                   fmt.Sprintf("%X", mac(sha256.New, "")),
		{Algorithm: "sha1", Prefix: "sha1="}: fmt.Sprintf("sha1=%x", mac(sha1.New, "")),
		{Encoding: "base64"}:                 base64.StdEncoding.EncodeToString(mac(sha256.New, "")),
		{Encoding: "base64", Prefix: "MAC "}: "MAC " + base64.RawURLEncoding.EncodeToString(mac(sha256.New, "")),
	} {
		described.Header = "x-sig"
		p, err := ForSignature(described)
		require.NoError(t, err)
		keys := [][]byte{[]byte(secret)}
		assert.NoError(t, p.Verify(keys, http.Header{"X-Sig": {value}}, body), described)
		assert.ErrorContains(t, p.Verify(keys, http.Header{"X-Sig": {value}}, nil), "wrong")
		assert.ErrorContains(
			t,
			p.Verify(keys, http.Header{"X-Sig": {described.Prefix}}, body),
			"not signed: want x-sig",
		)
	}
	for want, described := range map[string]Signature{
		"header": {}, "algorithm": {Header: "X", Algorithm: "md5"}, "encoding": {Header: "X", Encoding: "raw"},
	} {
		_, err := ForSignature(described)
		assert.ErrorContains(t, err, want)
	}
}

func TestSlackNamesEventsInteractionsAndCommands(t *testing.T) {
	for body, want := range map[string]string{
		`{"type": "event_callback", "event": {"type": "app_mention"}}`: "app_mention",
		`{"type": "app_rate_limited"}`:                                 "app_rate_limited",
		"payload=%7B%22type%22%3A%22block_actions%22%7D":               "block_actions",
		`command=%2Fstock&text={"type":"url_verification"}`:            "command",
	} {
		assert.Equal(t, want, Named("slack").Event(nil, []byte(body)))
		answer, isCheck := Named("slack").Answer([]byte(body))
		assert.Empty(t, answer)
		assert.False(t, isCheck)
	}
}
