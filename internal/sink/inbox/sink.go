package inbox

import (
	"context"

	"github.com/relay/relay/internal/sink"
)

// A Sink stands for an inbox in a destination's settings. Relay sends nothing to it: programs fetch its messages.
type Sink struct{}

// Traits tells delivery that this sink is an inbox: programs fetch its messages.
func (Sink) Traits() sink.Traits { return sink.Traits{Kind: "inbox", Fetched: true} }

// Check always returns nil, because an inbox has no connection that could fail.
func (Sink) Check(context.Context) error { return nil }

// Close does nothing, because this sink has no resources to free.
func (Sink) Close() error { return nil }
