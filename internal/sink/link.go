package sink

import (
	"math"

	"github.com/relay/relay/transport"
)

// A Link is a [Forwarder] to another relay, or to whichever of a list works.
type Link struct{ *transport.Sender }

// NewLink returns a link.
func NewLink(o transport.SenderOptions) Link { return Link{transport.NewSender(o)} }

// Traits describes a link.
func (Link) Traits() Traits {
	return Traits{
		Kind:       "relay",
		Forwards:   true,
		Remote:     true,
		KeepsMark:  true,
		BatchBytes: 4 << 20,
		BatchCount: math.MaxInt32,
	}
}

// Close closes the idle connections.
func (l Link) Close() error {
	l.Sender.Close()
	return nil
}
