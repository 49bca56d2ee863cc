// Package relay has the sinks that send to other relays. A [Link] sends to a relay that this node connects to. A [Site]
// sends to a relay that has connected to this node.
package relay

import (
	"math"

	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/transport"
)

// A Link is a [sink.Forwarder] that sends to another relay. If it has a list of relays, it chooses a relay that works.
type Link struct{ *transport.Sender }

// NewLink returns a link that sends to the relays in o.Peers.
func NewLink(o transport.SenderOptions) Link { return Link{transport.NewSender(o)} }

// Traits tells delivery that this sink is another relay, which is across a network and keeps a mark.
func (Link) Traits() sink.Traits {
	return sink.Traits{
		Kind:       "relay",
		Forwards:   true,
		Remote:     true,
		KeepsMark:  true,
		BatchBytes: 4 << 20,
		BatchCount: math.MaxInt32,
	}
}

// Close closes the link's idle connections.
func (l Link) Close() error {
	l.Sender.Close()
	return nil
}
