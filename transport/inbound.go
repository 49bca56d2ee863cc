package transport

import (
	"net/http"

	"github.com/relay/relay/envelope"
)

// A Webhook is an address at which somebody else's requests become messages.
type Webhook interface {
	// Open verifies a request, whose body has been read, and returns its message with a topic, and an
	// id if the sender gave one. An error is the reason for a 401.
	Open(header http.Header, body []byte) (*envelope.Envelope, error)
}

func (h *handler) Inbound(hook Webhook) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.post(w, r, func(h *handler, u *upload) error { return h.inbound(u, hook) })
	})
}

// inbound keeps the body as it is on the wire, even if it is compressed: that is what was signed.
func (h *handler) inbound(u *upload, hook Webhook) error {
	r := u.request
	body, err := u.readAll(u, r.ContentLength, h.messageLimit())
	if err != nil {
		return err
	}
	e, err := hook.Open(r.Header, body)
	if err != nil {
		u.writer.Header().Set("WWW-Authenticate", `Basic realm="relay"`) // some senders wait to be asked
		return refusal{http.StatusUnauthorized, err}
	}
	return h.accept(u, e)
}
