package intake

import (
	"fmt"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/connect/invite"
	"github.com/relay/relay/internal/store/routing"
)

// A permit is what one invited sender may send.
type permit struct {
	name string
	invite.Permit
}

// forbids returns why the invite of a message's sender does not allow the message, or "" if it does. A sender with no
// invite may send anything.
func (b *Batch) forbids(e *envelope.Envelope) (cause string) {
	name := b.invitedName(e)
	if name == "" || b.in.hooks.Permit == nil {
		return ""
	}
	if b.permit.name != name {
		b.permit = permit{strings.Clone(name), b.in.hooks.Permit(name)}
	}
	p := &b.permit
	if p.Topics != nil && !envelope.MatchAny(p.Topics, e.Topic) {
		return fmt.Sprintf("%s may not send this topic: see `relay invites`", name)
	}
	if !p.Inbound && e.Inbound() && (p.Enrolled || b.senderOf(e).Kind == routing.Site) {
		return fmt.Sprintf("%s is in a fleet, and was not invited with --inbound to pass on inbound webhooks", name)
	}
	return ""
}

// forbidsAny reports whether forbids gives a cause for any of the messages.
func (b *Batch) forbidsAny(envelopes []envelope.Envelope) bool {
	for i := range envelopes {
		if b.forbids(&envelopes[i]) != "" {
			return true
		}
	}
	return false
}

// invitedName returns the name on the invite with which a message came, or "" if it came with none.
func (b *Batch) invitedName(e *envelope.Envelope) string {
	switch {
	case b.relay != nil:
		return b.relay.Name
	case e.Origin != b.in.self.Name:
		return e.Origin
	}
	return ""
}
