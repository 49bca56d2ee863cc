package delivery

import (
	"context"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/gate"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/retry"
)

// A Kind is what a destination delivers to.
type Kind string

// The kinds. All but Relay are sinks.
const (
	Relay   Kind = "relay"
	Webhook Kind = "webhook"
	Stream  Kind = "redis"
	File    Kind = "file"
	Stdout  Kind = "stdout"
)

// A Target takes ordered batches: blocks if it is a relay, records if it is a sink.
type Target interface {
	Send(context.Context, *envelope.Batch) (envelope.Ack, error)
}

// A Caller takes one message at a time, and many at once.
type Caller interface {
	Call(ctx context.Context, e *envelope.Envelope, attempt int) sink.Reply
}

// A Spec is one destination as it is configured. It does not change once given to an engine.
type Spec struct {
	Name   string
	Kind   Kind
	Topics []string

	Target      Target // unless it is a webhook
	Caller      Caller // if it is
	Concurrency int
	HoldKey     bool // a dead letter holds back the later messages of its key

	Checks          gate.Checks
	Retry           retry.Policy
	Timeout         time.Duration
	Rate            float64 // messages a second; zero: no limit
	Bandwidth       int     // bytes a second, which the target keeps to; zero: no limit
	MaxPendingBytes uint64  // zero: no limit

	Address   func() string // where it sends, without secrets
	WireBytes func() uint64
}

func (s *Spec) isSink() bool { return s.Kind != Relay }

// Settings are all that an engine is told, at the start and at each reload.
type Settings struct {
	// Destinations whose *Spec is the one in force go on undisturbed.
	Destinations []*Spec
	RetryEnabled bool
	Heartbeat    time.Duration
}
