package inbox

import (
	"context"

	"github.com/relay/relay/internal/sink"
)

// A Sink stands for an inbox in a destination's settings. Relay sends nothing to it: programs fetch its messages.
type Sink struct{}

// Traits describes an inbox.
func (Sink) Traits() sink.Traits { return sink.Traits{Kind: "inbox", Fetched: true} }

// Check returns nil.
func (Sink) Check(context.Context) error { return nil }

// Close returns nil.
func (Sink) Close() error { return nil }
