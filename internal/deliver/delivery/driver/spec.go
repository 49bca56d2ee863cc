package driver

import (
	"context"
	"time"

	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/gate"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/reply"
	"github.com/relay/relay/internal/deliver/sitehealth"
	"github.com/relay/relay/internal/deliver/sites"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/retry"
	"github.com/relay/relay/transport"
)

// A Spec holds the settings of one destination. It must not change once it has been given to an engine.
type Spec struct {
	Name   string
	Sink   sink.Sink // where messages go; nil only for the internal destination of unrouted messages
	Topics []string
	Sites  []string // name patterns; an invited relay whose name matches is a site of this destination

	Concurrency int
	HoldKey     bool // if set, a dead letter blocks the later messages that have the same key
	Replies     reply.Settings

	Checks          gate.Checks // the health checks and conditions from the config, without the sink's built-in check
	Retry           retry.Policy
	Timeout         time.Duration
	Rate            float64 // the most messages to send in a second; zero means no limit
	Bandwidth       int     // the limit in bytes per second, which Sink enforces; zero means no limit
	MaxPendingBytes uint64  // the limit on the backlog's size; zero means no limit
	// Overflow is set if old messages are dropped at that limit. If it is nil, new messages are refused.
	Overflow *intake.Overflow

	// These settings are for a destination that is another relay. ResendAfter is how long a receiver may be silent,
	// while another receiver answers, before its unsettled messages are sent again. Zero means no limit.
	ResendAfter time.Duration
	PreferFirst bool
	KeepLatest  bool
	KeepState   bool // set only for a destination with sites
	Budget      ordered.Budget
	Receive     *transport.Subscription // the streams on which this node receives as a site; nil if it does not
	// IsSite is set if this node receives messages as a site from the relay that this link points to. It may receive
	// them through this destination or through another.
	IsSite bool
	// Standby is the streams on which head office can reach this node while the link receives no messages. It is nil if
	// the link takes no admin requests.
	Standby *transport.Subscription
	Reports *Reports // nil if the link does not report this node's health

	Address   func() string // returns where the destination sends, without secrets
	WireBytes func() uint64 // returns how many bytes the destination's connections have carried
	// MeteredBytes is like WireBytes, without the unmetered addresses. It must be set if Budget is.
	MeteredBytes func() uint64
}

// Reports is what a site's link needs to report the node's health to head office.
type Reports struct {
	Health   func(context.Context) (api.Health, error) // returns the present report; not for use on the event loop
	Schedule *sitehealth.Schedule
	Send     func(ctx context.Context, address string, report []byte) error
}

// UnroutedSpec returns the settings of the internal destination that holds unrouted messages.
func UnroutedSpec() *Spec {
	return &Spec{
		Name:      routing.Unrouted,
		Address:   func() string { return "" },
		WireBytes: func() uint64 { return 0 },
	}
}

// Traits returns the properties of the destination's sink. The internal destination for unrouted messages has no sink.
// For that destination Traits sets Forwards, so that its messages skip dedupe.
func (s *Spec) Traits() sink.Traits {
	if s.Sink == nil {
		return sink.Traits{Forwards: true}
	}
	return s.Sink.Traits()
}

// Caller returns the sink as a sink.Caller if the sink takes one message per call, as a webhook does. Otherwise it
// returns nil.
func (s *Spec) Caller() sink.Caller {
	c, _ := s.Sink.(sink.Caller)
	return c
}

// Leases reports whether the destination's messages are handed out singly, and not in batches.
func (s *Spec) Leases() bool { return s.Caller() != nil || s.Traits().Fetched }

// KeepsLeases reports whether leases that began under the old settings can continue under s. They can if s is a webhook
// or an inbox, and the destination does not change to or from an inbox.
func (s *Spec) KeepsLeases(old *Spec) bool {
	return s.Leases() && s.Traits().Fetched == old.Traits().Fetched
}

// IsRelay reports whether the destination sends to other relays: it is a link, or has sites.
func (s *Spec) IsRelay() bool { return s.Sink != nil && s.Sink.Traits().Forwards }

// SitesRule returns the rule that says which invited names are sites of this destination. If s.Sites is empty, the rule
// matches no name.
func (s *Spec) SitesRule() *sites.Rule {
	return &sites.Rule{Destination: s.Name, Patterns: s.Sites, Timeout: s.Timeout, State: s.KeepState}
}

// Rule returns the routing rule that says which topics go to this destination.
func (s *Spec) Rule() routing.Rule {
	return routing.Rule{Destination: s.Name, Topics: s.Topics, Sink: !s.Traits().Forwards}
}

// Limit returns the limit that intake applies to the destination's backlog, whose size payloadBytes returns.
func (s *Spec) Limit(payloadBytes func() (pending, dead uint64)) *intake.Limit {
	return &intake.Limit{
		Destination:  s.Name,
		MaxBytes:     s.MaxPendingBytes,
		PayloadBytes: payloadBytes,
		Overflow:     s.Overflow,
	}
}
