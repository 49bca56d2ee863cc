package delivery

import (
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/health"
	"github.com/relay/relay/internal/deliver/gate"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/reply"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/retry"
	"github.com/relay/relay/transport"
)

// A Spec is one destination as it is configured. It does not change once given to an engine.
type Spec struct {
	Name   string
	Sink   sink.Sink // nil only for the unrouted destination, which sends nothing
	Topics []string
	Sites  []string // patterns of the invites that it keeps a queue for

	Concurrency int
	HoldKey     bool // a dead letter holds back the later messages of its key
	Replies     reply.Settings

	Checks          gate.Checks // but for Own, which is the sink's
	Retry           retry.Policy
	Timeout         time.Duration
	Rate            float64 // messages a second; zero: no limit
	Bandwidth       int     // bytes a second, which the sink keeps to; zero: no limit
	MaxPendingBytes uint64  // zero: no limit

	// For another relay.
	ResendAfter time.Duration // zero: only on command
	PreferFirst bool
	KeepLatest  bool
	Budget      ordered.Budget
	Receive     *transport.Subscription // nil unless this node receives on it
	IsSite      bool                    // this node receives from that relay, on this destination or another

	Address   func() string // where it sends, without secrets
	WireBytes func() uint64
}

func (s *Spec) traits() sink.Traits {
	if s.Sink == nil {
		return sink.Traits{Forwards: true}
	}
	return s.Sink.Traits()
}

// caller returns nil unless the sink takes single messages.
func (s *Spec) caller() sink.Caller {
	c, _ := s.Sink.(sink.Caller)
	return c
}

// leases reports whether its messages are handed out singly, and not in batches.
func (s *Spec) leases() bool { return s.caller() != nil || s.traits().Fetched }

// keepsLeases reports whether the leases of an earlier spec can go on under this one.
func (s *Spec) keepsLeases(old *Spec) bool {
	return s.leases() && s.traits().Fetched == old.traits().Fetched
}

func (s *Spec) matches(site string) bool {
	return envelope.MatchAny(s.Sites, site)
}

func (s *Spec) rule() routing.Rule {
	return routing.Rule{Destination: s.Name, Topics: s.Topics, Sink: !s.traits().Forwards}
}

func (s *Spec) checks() gate.Checks {
	checks := s.Checks
	if s.traits().Remote {
		checks.Own = health.Func("health check", s.Sink.Check)
	}
	return checks
}

// Settings are all that an engine is told, at the start and at each reload.
type Settings struct {
	// Destinations whose *Spec is the one in force go on undisturbed.
	Destinations []*Spec
	RetryEnabled bool
	Heartbeat    time.Duration
}
