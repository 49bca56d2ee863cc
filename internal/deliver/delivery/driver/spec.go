package driver

import (
	"time"

	"github.com/relay/relay/health"
	"github.com/relay/relay/internal/deliver/gate"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/reply"
	"github.com/relay/relay/internal/deliver/sites"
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
	Sites  []string // the patterns of the invited names that are its sites

	Concurrency int
	HoldKey     bool // a dead letter holds back the later messages of its key
	Replies     reply.Settings

	Checks          gate.Checks // GateChecks adds the sink's own check to these
	Retry           retry.Policy
	Timeout         time.Duration
	Rate            float64 // messages a second; zero: no limit
	Bandwidth       int     // bytes a second; zero: no limit. The sink itself keeps to it.
	MaxPendingBytes uint64  // zero: no limit

	// The settings of a destination that is another relay.
	ResendAfter time.Duration // how long a receiver may be silent while another answers; zero: for ever
	PreferFirst bool
	KeepLatest  bool
	Budget      ordered.Budget
	Receive     *transport.Subscription // nil unless this node receives as a site on this link
	IsSite      bool                    // this node receives from that relay, on this destination or another

	Address   func() string // returns where the destination sends, without secrets
	WireBytes func() uint64 // returns the bytes that its connections have carried
}

// Traits returns the sink's traits. The destination for unrouted messages has no sink. It counts as one that
// forwards, so that its messages skip dedupe.
func (s *Spec) Traits() sink.Traits {
	if s.Sink == nil {
		return sink.Traits{Forwards: true}
	}
	return s.Sink.Traits()
}

// Caller returns nil unless the sink takes single messages.
func (s *Spec) Caller() sink.Caller {
	c, _ := s.Sink.(sink.Caller)
	return c
}

// Leases reports whether the destination's messages are handed out singly, and not in batches.
func (s *Spec) Leases() bool { return s.Caller() != nil || s.Traits().Fetched }

// KeepsLeases reports whether the leases of an earlier spec can go on under this one.
func (s *Spec) KeepsLeases(old *Spec) bool {
	return s.Leases() && s.Traits().Fetched == old.Traits().Fetched
}

// IsRelay reports whether the destination sends to other relays: it is a link, or has sites.
func (s *Spec) IsRelay() bool { return s.Sink != nil && s.Sink.Traits().Forwards }

// SitesRule returns the rule for the destination's sites. It matches nothing if there are none.
func (s *Spec) SitesRule() *sites.Rule {
	return &sites.Rule{Destination: s.Name, Patterns: s.Sites, Timeout: s.Timeout}
}

// Rule returns what routes messages to the destination.
func (s *Spec) Rule() routing.Rule {
	return routing.Rule{Destination: s.Name, Topics: s.Topics, Sink: !s.Traits().Forwards}
}

// GateChecks returns Checks, with the sink's own added.
func (s *Spec) GateChecks() gate.Checks {
	checks := s.Checks
	if s.Traits().Remote {
		checks.Own = health.Func("health check", s.Sink.Check)
	}
	return checks
}
