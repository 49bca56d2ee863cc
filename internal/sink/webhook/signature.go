package webhook

import (
	"maps"
	"net/http"
	"strconv"
	"time"

	"github.com/relay/relay/internal/connect/provider"
)

// CheckSigningSecret returns why a text cannot be a signing secret, or nil. It does not quote the text.
func CheckSigningSecret(secret string) error {
	_, err := provider.StandardKeys(secret)
	return err
}

// finishHeader adds relay's signature and the operator's headers to a request's headers, and returns them. key is the
// request's Idempotency-Key.
func (w *Sink) finishHeader(h http.Header, key string, body []byte) http.Header {
	if len(w.keys) > 0 {
		w.sign(h, key, body)
	}
	maps.Copy(h, w.headers)
	return h
}

// sign signs a request as the Standard Webhooks specification describes.
//
// A message from an inbound webhook may have its provider's signature in the same headers. Both signatures must then
// share one id and one timestamp. If that timestamp is about to be too old for a library, only relay's signature is
// sent.
func (w *Sink) sign(h http.Header, id string, body []byte) {
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	theirs := ""
	if h.Get("Webhook-Signature") != "" {
		id = h.Get("Webhook-Id")
		seconds, _ := strconv.ParseInt(h.Get("Webhook-Timestamp"), 10, 64)
		if time.Since(time.Unix(seconds, 0)).Abs() < provider.Tolerance-DefaultTimeout {
			timestamp = h.Get("Webhook-Timestamp")
			theirs = h.Get("Webhook-Signature") + " "
		}
	}
	h["Webhook-Id"] = []string{id}
	h["Webhook-Timestamp"] = []string{timestamp}
	h["Webhook-Signature"] = []string{theirs + provider.SignStandard(w.keys, id, timestamp, body)}
}
