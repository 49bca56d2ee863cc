package sink

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/relay/relay/envelope"
)

// operatorHeaders returns the headers of every request. A URL's user part is basic authentication.
func operatorHeaders(configured map[string]string, user *url.Userinfo) (http.Header, error) {
	r := http.Request{Header: http.Header{"User-Agent": {"relay"}}}
	if user != nil {
		password, _ := user.Password()
		r.SetBasicAuth(user.Username(), password)
	}
	for name, value := range configured {
		switch strings.ToLower(name) {
		case "relay-id", "relay-topic", "relay-origin", "relay-key", "relay-attempt", "idempotency-key",
			"webhook-id", "webhook-timestamp", "webhook-signature", "content-length", "transfer-encoding":
			return nil, fmt.Errorf("header %s cannot be configured: relay sets it for each message", name)
		}
		if !httpguts.ValidHeaderFieldName(name) {
			return nil, fmt.Errorf("%q cannot be the name of a header", name)
		}
		if !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf("the value of header %s has a line break or another control character", name)
		}
		r.Header.Set(name, value)
	}
	return r.Header, nil
}

func (w *Webhook) header(e *envelope.Envelope, attempt int) http.Header {
	const most = 10
	h, values := make(http.Header, len(w.headers)+len(e.Headers)+most), make([]string, 0, most)
	set := func(name, value string) {
		if value != "" {
			values = append(values, value)
			h[name] = values[len(values)-1 : len(values) : len(values)]
		}
	}
	for _, m := range e.Headers {
		if envelope.Carried(m.Name) {
			h.Add(m.Name, m.Value)
		}
	}
	key := idempotencyKey(e)
	set("Content-Type", e.ContentType)
	set("Relay-Id", e.ID)
	set("Relay-Topic", e.Topic)
	set("Relay-Origin", e.Origin)
	set("Relay-Key", e.Key)
	set("Relay-Attempt", strconv.Itoa(attempt))
	set("Idempotency-Key", key)
	if len(w.keys) > 0 {
		now := strconv.FormatInt(time.Now().Unix(), 10)
		set("Webhook-Id", key)
		set("Webhook-Timestamp", now)
		set("Webhook-Signature", w.keys.sign(key, now, e.Data))
	}
	maps.Copy(h, w.headers)
	return h
}

// idempotencyKey is the same on every attempt and every node. Applications store it, so its
// derivation must never change.
func idempotencyKey(e *envelope.Envelope) string {
	sum := sha256.Sum256(e.AppendName(make([]byte, 0, 256)))
	return hex.EncodeToString(sum[:16])
}

// signingKeys sign requests as Standard Webhooks lays down.
type signingKeys [][]byte

const secretPrefix = "whsec_"

func parseSigningKeys(secrets []string) (keys signingKeys, err error) {
	for i, secret := range secrets {
		key := []byte(secret)
		if encoded, ok := strings.CutPrefix(secret, secretPrefix); ok {
			key, err = base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
		}
		if err != nil || len(key) == 0 {
			return nil, fmt.Errorf("signing secret %d is empty, or is not base64 after %s", i+1, secretPrefix)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

func (keys signingKeys) sign(id, timestamp string, body []byte) string {
	var signatures []byte
	for _, key := range keys {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(id + "." + timestamp + "."))
		mac.Write(body)
		signatures = base64.StdEncoding.AppendEncode(append(signatures, " v1,"...), mac.Sum(nil))
	}
	return string(signatures[1:])
}
