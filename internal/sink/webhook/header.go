package webhook

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/relay/relay/envelope"
)

// messageHeaders are the headers that describe each message. Only relay may set them.
var messageHeaders = []string{
	"relay-id",
	"relay-topic",
	"relay-origin",
	"relay-key",
	"relay-query",
	"relay-attempt",
	"idempotency-key",
}

// requestHeaders are the headers that sign a request, or say how its body is transferred. An operator may not configure
// them.
var requestHeaders = []string{
	"webhook-id", "webhook-timestamp", "webhook-signature",
	"content-length", "transfer-encoding", "trailer",
}

// CheckHeader returns why a header cannot be added to every request, or nil. The error never quotes the value, which
// may be a secret. Nor does it quote an invalid name, which may contain part of the value.
func CheckHeader(name, value string) error {
	lower := strings.ToLower(name)
	if slices.Contains(messageHeaders, lower) || slices.Contains(requestHeaders, lower) {
		return fmt.Errorf("header %s cannot be configured: relay sets it for each message", name)
	}
	if !httpguts.ValidHeaderFieldName(name) {
		return errors.New(`want "Name: value", with no space or separator in the name`)
	}
	if !httpguts.ValidHeaderFieldValue(value) {
		return fmt.Errorf("the value of %s has a line break or a control character", name)
	}
	// Refuse an invalid Host header, because net/http would silently send an empty Host instead.
	if strings.EqualFold(name, "Host") && !httpguts.ValidHostHeader(value) {
		return errors.New("the value of Host must be a host name, with no scheme or path")
	}
	return nil
}

// operatorHeaders returns the configured headers, which every request gets. A user and password in the URL become basic
// authentication.
func operatorHeaders(configured map[string]string, user *url.Userinfo) (http.Header, error) {
	r := http.Request{Header: http.Header{}}
	if user != nil {
		password, _ := user.Password()
		r.SetBasicAuth(user.Username(), password)
	}
	for name, value := range configured {
		if err := CheckHeader(name, value); err != nil {
			return nil, err
		}
		r.Header.Set(name, value)
	}
	return r.Header, nil
}

// header returns all the headers of one attempt to send a message. If the operator has configured a header that the
// message also has, the configured value is used.
func (w *Sink) header(e *envelope.Envelope, attempt int) http.Header {
	// The values of relay's own headers share one slice, which saves one allocation for each header.
	const most = 12
	h := make(http.Header, len(w.headers)+len(e.Headers)+most)
	values := make([]string, 0, most)
	set := func(name, value string) {
		if value != "" {
			values = append(values, value)
			h[name] = values[len(values)-1 : len(values) : len(values)]
		}
	}

	set("User-Agent", "relay")
	addInboundHeaders(h, e)
	if w.opts.ContentBytes > 0 {
		delete(h, "Accept-Encoding") // ask for an uncompressed reply: a stored reply cannot record its compression
	}
	for _, m := range e.Headers {
		if envelope.IsAttribute(m.Name) {
			h.Add(m.Name, envelope.EncodeAttribute(m.Value))
		} else if envelope.Carried(m.Name) {
			h.Add(m.Name, m.Value)
		}
	}

	key := idempotencyKey(e)
	set("Content-Type", e.ContentType)
	set("Relay-Id", e.ID)
	set("Relay-Topic", e.Topic)
	set("Relay-Origin", e.Origin)
	set("Relay-Key", e.Key)
	// The producer's query goes in a header. In the URL, the query would bypass the allow list (Options.Allow).
	set("Relay-Query", e.Query)
	set("Relay-Attempt", strconv.Itoa(attempt))
	set("Idempotency-Key", key)

	if e.Inbound() {
		w.renewer.Renew(h, e.Data)
	}
	return w.finishHeader(h, key, e.Data)
}

// keyBytes is the length of an idempotency key, before it is written in hex.
const keyBytes = 16

// idempotencyKey returns a key that is the same on every attempt and on every node. Applications store the key, so the
// way it is computed must never change.
func idempotencyKey(e *envelope.Envelope) string {
	digest := idempotencyDigest(e)
	return hex.EncodeToString(digest[:])
}

func idempotencyDigest(e *envelope.Envelope) [keyBytes]byte {
	name := e.AppendName(make([]byte, 0, 256))
	if e.Conflict {
		// The application has already seen a different message with the same origin, topic and id. So the idempotency
		// key must depend on the content too.
		payload := sha256.Sum256(e.LineData()) // unlike Data, LineData does not change if the message is exported
		name = append(name, payload[:]...)
		for _, part := range [...]string{e.Key, e.Method, e.Path, e.Query} {
			name = append(binary.AppendUvarint(name, uint64(len(part))), part...)
		}
	}
	sum := sha256.Sum256(name)
	return [keyBytes]byte(sum[:])
}
