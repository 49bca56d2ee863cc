package relay

import (
	"context"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/transport"
)

// Sites stands for all the sites of a destination. It takes no messages itself: each connected site has its own [Site].
type Sites struct{}

// Traits describes a destination that has sites.
func (Sites) Traits() sink.Traits { return sink.Traits{Kind: "sites", Forwards: true} }

// Check always returns nil. Each site is checked separately.
func (Sites) Check(context.Context) error { return nil }

// Close does nothing, because this sink has no resources to free.
func (Sites) Close() error { return nil }

// A Site is a [sink.Forwarder] that sends to one site, over the stream that the site has opened to this relay.
type Site struct {
	*transport.Downlink
	stopListening func()
}

// Traits returns the same traits as a link has.
func (*Site) Traits() sink.Traits { return Link{}.Traits() }

// Check returns nil while the site's stream is open. Afterwards it returns the reason why the stream ended.
func (s *Site) Check(context.Context) error { return context.Cause(s.Context()) }

// Listen makes l receive the receipts that the site sends, until Close is called. Call Listen at most once.
func (s *Site) Listen(l transport.Listener) { s.stopListening = s.Downlink.Listen(l) }

// Close stops passing on the site's receipts (see Listen). It leaves the stream open, because other destinations may
// use the stream.
func (s *Site) Close() error {
	if s.stopListening != nil {
		s.stopListening()
	}
	return nil
}

// Streams returns true, because a site is always reached over a stream.
func (*Site) Streams() bool { return true }

// Addresses returns the site's name, which is the only address that a site has.
func (s *Site) Addresses() []string { return []string{s.Site} }

// Ask sends the empty batch b to the site, to learn the site's mark and receipts. It ignores the address and the
// request for a new connection, because a site has only one stream.
func (s *Site) Ask(ctx context.Context, _ string, _ bool, b *envelope.Batch) (envelope.Ack, error) {
	return s.Send(ctx, b)
}

// Prefers reports whether the sender would rather use another address. It always returns false, because a site has only
// one address.
func (*Site) Prefers() bool { return false }

// CheckEarlier does nothing and returns nil. On a link, this method checks the addresses that are listed before the
// address in use, but a site has only one address.
func (*Site) CheckEarlier(context.Context) error { return nil }

// Metered returns true. A destination with sites has no budget and no bandwidth, so that changes nothing.
func (*Site) Metered() bool { return true }

// HasUnmetered returns false, because only a site's own config can call an address unmetered.
func (*Site) HasUnmetered() bool { return false }

// BarMetered does nothing, because a destination with sites has no budget.
func (*Site) BarMetered(bool) {}
