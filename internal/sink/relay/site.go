package relay

import (
	"context"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/transport"
)

// Sites stands for a destination's sites together. It takes nothing itself: each site that is
// connected is a [Site].
type Sites struct{}

// Traits describes them.
func (Sites) Traits() sink.Traits { return sink.Traits{Kind: "sites", Forwards: true} }

// Check finds nothing wrong.
func (Sites) Check(context.Context) error { return nil }

// Close does nothing.
func (Sites) Close() error { return nil }

// A Site is a [sink.Forwarder] to a relay that has opened a stream to this one.
type Site struct {
	*transport.Downlink
	stopListening func()
}

// Traits are those of a link.
func (*Site) Traits() sink.Traits { return Link{}.Traits() }

// Check returns why the stream has ended, or nil.
func (s *Site) Check(context.Context) error { return context.Cause(s.Context()) }

// Listen may be called once.
func (s *Site) Listen(l transport.Listener) { s.stopListening = s.Downlink.Listen(l) }

// Close leaves the stream open, since other destinations may use it.
func (s *Site) Close() error {
	if s.stopListening != nil {
		s.stopListening()
	}
	return nil
}

// Streams is always true.
func (*Site) Streams() bool { return true }

// Addresses returns the site's name, which is its only one.
func (s *Site) Addresses() []string { return []string{s.Site} }

// Ask sends an empty batch.
func (s *Site) Ask(ctx context.Context, _ string, _ bool, b *envelope.Batch) (envelope.Ack, error) {
	return s.Send(ctx, b)
}

// Prefers is always false.
func (*Site) Prefers() bool { return false }

// CheckEarlier has nothing to check.
func (*Site) CheckEarlier(context.Context) error { return nil }
