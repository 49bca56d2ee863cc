package node

import (
	"context"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/sitehealth"
	"github.com/relay/relay/transport"
)

// actAsSite sets up what a link does if this node is a site of the relays at the other end. The link can receive
// messages from them, report this node's health to them, and take their admin requests.
func (d *destination) actAsSite(sender *transport.Sender, peers []transport.Peer) {
	c := &d.config
	options := transport.SubscriptionOptions{
		Arrival:     envelope.Arrival{Destination: c.Name},
		Node:        d.node.intake.Hop(),
		Peers:       peers,
		Timeout:     c.Timeout,
		PreferFirst: c.PreferFirst,
		Delay:       func(failures int) time.Duration { return d.spec.Retry.Delay(failures, 0) },
	}
	if c.TakesAdmin {
		options.Admin = &transport.RemoteAdmin{Handler: d.node.forHeadOffice}
		d.spec.Standby = d.node.link.Subscribe(options)
	}
	if len(c.Receive) > 0 {
		options.Arrival.Topics = c.Receive
		d.spec.Receive = d.node.link.Subscribe(options)
	}
	if c.Invited {
		d.spec.Reports = &driver.Reports{
			Health:   d.node.ownHealth,
			Schedule: sitehealth.NewSchedule(d.node.dir.Messages),
			Send:     sender.Report,
		}
	}
}

// ownHealth returns the report that this node, as a site, sends to head office.
func (n *Node) ownHealth(ctx context.Context) (api.Health, error) {
	s, err := n.Engine.Status(ctx)
	s.Version = n.env.Version
	return sitehealth.Of(s, n.remoteAdmin()), err
}

// remoteAdmin returns the setting admin.remote. It takes no lock, so it can be called during a reload.
func (n *Node) remoteAdmin() string { return *n.remote.Load() }
