package transport

import (
	"net/http"

	"github.com/relay/relay/envelope"
)

// A Webhook is an inbound webhook: an address at which another service's requests become messages.
type Webhook interface {
	// Open verifies a request, given its headers and its whole body, and returns the request's message. The message has
	// a topic, and an id if the sender gave one. An error becomes a 401.
	Open(header http.Header, body []byte) (*envelope.Envelope, error)
}

func (h *handler) Inbound(hook Webhook) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.post(w, r, func(h *handler, u *upload) error { return h.inbound(u, hook) })
	})
}

// inbound serves one request to an inbound webhook. It does not decompress the body, because the sender signed the
// bytes that it sent.
func (h *handler) inbound(u *upload, hook Webhook) error {
	r := u.request
	body, err := u.readAll(u, r.ContentLength, h.messageLimit())
	if err != nil {
		return err
	}
	e, err := hook.Open(r.Header, body)
	if err != nil {
		// Some services send their Basic credentials only after an answer with this header.
		u.writer.Header().Set("WWW-Authenticate", `Basic realm="relay"`)
		return refusal{http.StatusUnauthorized, err}
	}
	return h.accept(u, e)
}
