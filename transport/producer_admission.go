package transport

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	"github.com/relay/relay/envelope"
)

// An admission fills in the missing fields of the messages in one producer's request, and checks that the node can
// accept the messages.
type admission struct {
	node    Node
	sites   Sites // checks messages that go to sites; may be nil
	payload limit
	origin  string
	query   string
	now     time.Time

	// routed is the topic of the last message that was admitted, and to is the site that the message was addressed to.
	// If the next message has the same values, its routing is not checked again.
	routed, to string
}

func (h *handler) newAdmission(r *http.Request) admission {
	origin := h.Origin(r.Context())
	return admission{
		node:    h.node,
		sites:   h.Sites,
		payload: h.messageLimit(),
		origin:  cmp.Or(origin, h.node.Name()),
		query:   r.URL.RawQuery,
		now:     envelope.Now(),
	}
}

// complete fills in a message's origin, time and defaults, and returns why the message is not valid, or nil.
func (a *admission) complete(e *envelope.Envelope) error {
	if int64(len(e.Data)) > a.payload.bytes {
		return a.payload.exceeded()
	}

	e.Origin = a.origin
	e.Time = a.now
	if e.ID == "" {
		e.ID = e.DefaultID()
	}
	if e.Query == "" {
		e.Query = a.query
	}
	if e.Replay {
		e.ExpiresIn = 0
	}

	if err := e.Validate(); err != nil {
		return refusal{http.StatusBadRequest, err}
	}
	return nil
}

// admit completes a message, and checks that some destination takes it. It returns why the message is refused, or nil.
func (a *admission) admit(e *envelope.Envelope) error {
	if err := a.complete(e); err != nil {
		return err
	}
	if e.Topic != a.routed && !a.node.Routes(e.Topic) {
		return fmt.Errorf("%w %q", ErrUnrouted, e.Topic)
	}
	if a.sites != nil && (e.Topic != a.routed || e.To != a.to) {
		if err := a.sites.Addressable(e); err != nil {
			return err
		}
	}
	a.routed = e.Topic
	a.to = e.To
	return nil
}
