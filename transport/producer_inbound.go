package transport

import (
	"net/http"

	"github.com/relay/relay/envelope"
)

// A Webhook is an inbound webhook: an address at which another service's requests become messages.
type Webhook interface {
	// MaxBytes returns the size of the largest body that the webhook takes.
	MaxBytes() int64
	// Open verifies a request, given its headers and its whole body. An error becomes a 401.
	Open(header http.Header, body []byte) (InboundCall, error)
	// Refused is told of each request that gets an error.
	Refused(status int, why error)
}

// An InboundCall is a verified request to an inbound webhook.
type InboundCall struct {
	// Message has a topic, and an id if the sender gave one. It is nil if there is nothing to store.
	Message *envelope.Envelope
	// Answer, if set, is the text of the answer. By default the answer has the message's id.
	Answer *string
}

func (h *handler) Inbound(hook Webhook) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.post(w, r, func(h *handler, u *upload) error {
			err := h.inbound(u, hook)
			if err != nil {
				hook.Refused(statusOf(err), err)
			}
			return err
		})
	})
}

// inbound serves one request to an inbound webhook. It does not decompress the body, because the sender signed the
// bytes that it sent.
func (h *handler) inbound(u *upload, hook Webhook) error {
	r := u.request
	admission := h.newAdmission(r)
	admission.payload.bytes = hook.MaxBytes()
	body, err := u.readAll(u, r.ContentLength, admission.payload)
	if err != nil {
		return err
	}
	call, err := hook.Open(r.Header, body)
	if err != nil {
		// Some services send their Basic credentials only after an answer with this header.
		u.writer.Header().Set("WWW-Authenticate", `Basic realm="relay"`)
		return refusal{http.StatusUnauthorized, err}
	}

	// Do not refuse a topic that no destination takes. The message becomes a dead letter, since a provider may never
	// send it again.
	if e := call.Message; e != nil {
		admission.now = envelope.Now()
		if err := admission.complete(e); err != nil {
			return err
		}
		if err := h.node.Accept(e); err != nil {
			return err
		}
	}
	if call.Answer != nil {
		u.answer(http.StatusOK, "text/plain; charset=utf-8", []byte(*call.Answer))
	} else {
		u.answer(http.StatusOK, "application/json", appendIDAnswer(u.buf[:0], call.Message.ID))
	}
	return nil
}
