package delivery

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/delivery/lease"
	"github.com/relay/relay/internal/deliver/delivery/overflow"
	"github.com/relay/relay/internal/deliver/sites"
	"github.com/relay/relay/internal/store/storage"
)

// Settings are the configuration that an engine gets at the start, and again at each config reload.
type Settings struct {
	// Destinations holds the settings of each destination. If a *Spec is the same pointer as in the previous settings,
	// that destination keeps running without interruption.
	Destinations []*driver.Spec
	RetryEnabled bool
	Heartbeat    time.Duration
}

// specs lists the settings of each destination in the config. Its last entry is for the internal destination that holds
// unrouted messages.
type specs []*driver.Spec

func (ss specs) find(name string) *driver.Spec {
	if i := slices.IndexFunc(ss, func(s *driver.Spec) bool { return s.Name == name }); i >= 0 {
		return ss[i]
	}
	return nil
}

// Configure applies new settings. If they would leave undelivered messages with no destination, it returns an error and
// changes nothing. When it returns, no send that uses a replaced Spec is still running. The exception is a webhook's
// HTTP calls, which are allowed to finish.
func (e *Engine) Configure(ctx context.Context, s Settings) error {
	if err := e.operating.Acquire(ctx, 1); err != nil {
		return err
	}
	defer e.operating.Release(1)

	next := specs(append(slices.Clone(s.Destinations), driver.UnroutedSpec()))
	var replaced destinations
	err := e.node.On(ctx, "configure", func() {
		for _, d := range e.destinations {
			if next.find(d.Name) != d.Spec {
				replaced = append(replaced, d)
			}
		}
	})
	if err != nil {
		return err
	}

	ctx = context.WithoutCancel(ctx) // Ignore cancellation from here on: it would leave the settings half applied.
	err = e.halt(ctx, replaced, func(d *destination) bool {
		spec := next.find(d.Name)
		return spec == nil || !spec.KeepsLeases(d.Spec)
	})
	if err == nil {
		err = e.node.Intake.Reroute(e.routes(s.Destinations), func() error {
			if err := e.checkBacklogs(next); err != nil {
				return err
			}
			if err := e.prepareBacklogs(ctx, s.Destinations); err != nil {
				return err
			}
			return e.node.On(ctx, "configure", func() { e.adopt(s, next) })
		})
	}
	_ = e.node.Dir.Messages.Sync() // If this sync fails, the journal's next commit writes the same changes.
	return errors.Join(err, e.node.On(ctx, "configure", e.resume))
}

// routes returns the routing rules and the backlog size limits of the given destinations. Package intake applies them
// when it accepts messages.
func (e *Engine) routes(configured []*driver.Spec) (routes intake.Routes) {
	for _, spec := range configured {
		rule := spec.Rule()
		q := e.node.Queues.Queue(spec.Name)
		payloadBytes := func() (pending, dead uint64) {
			c := q.Counts()
			return c.Pending().Bytes, c.Parked.DeadBytes
		}
		if spec.Sites != nil {
			f := e.node.Roster.Fleet(spec.Name)
			payloadBytes = f.PayloadBytes
			rule.Sites = f
			rule.MayBeSite = func(name string) bool {
				return name != e.node.Name && e.node.Roster.MayBeSite(spec.SitesRule(), name)
			}
		}
		routes.Table = append(routes.Table, rule)
		if spec.MaxPendingBytes > 0 {
			routes.Limits = append(routes.Limits, spec.Limit(payloadBytes))
		}
	}
	return routes
}

// prepareBacklogs records which sites belong to which destination. It also records which destinations are links and
// which are sinks.
func (e *Engine) prepareBacklogs(ctx context.Context, configured []*driver.Spec) error {
	var rules []sites.Rule
	for _, spec := range configured {
		if spec.Sites != nil {
			rules = append(rules, *spec.SitesRule())
		}
	}
	if err := e.node.Roster.Configure(ctx, rules); err != nil {
		return err
	}
	for _, spec := range configured {
		if spec.IsRelay() {
			e.node.Ledgers.SetLink(spec.Name)
		} else if err := e.node.Ledgers.SetSink(ctx, spec.Name); err != nil {
			return err
		}
	}
	return nil
}

// adopt replaces the engine's destinations with the ones that next describes. It creates new destinations, updates
// existing ones, and closes removed ones.
func (e *Engine) adopt(s Settings, next specs) {
	if e.destinations == nil {
		e.start()
	}
	e.destinations.save()

	var adopted destinations
	users := storage.Users{Backlogs: map[string]storage.Backlog{}, ShedClaims: e.node.Dedupe.Shed}
	for _, spec := range next {
		d := e.destinations.find(spec.Name)
		if d == nil {
			d = &destination{Destination: driver.NewDestination(e.node, spec.Name)}
		}
		d.adopt(spec, s.Heartbeat)
		adopted = append(adopted, d)

		users.Backlogs[d.Name] = d.Ledger
		if spec.Sites != nil {
			users.Backlogs[d.Name] = e.node.Roster.Fleet(d.Name)
		} else if !spec.Traits().Forwards {
			users.ClaimBytes = e.node.Dedupe.Traits().ClaimBytes
		}
	}
	for _, d := range e.destinations {
		if !slices.Contains(adopted, d) {
			d.close()
		}
	}

	e.destinations = adopted
	lease.ForgetOthers(e.node.Dir.Messages, next)
	e.retryDefault = s.RetryEnabled
	e.retrySwitch = nil
	e.dedupe.follow()
	users.Unclaimed = e.dedupe.unclaimed()
	e.node.Dir.SetUsers(users)
	e.dropStreams(func(string) bool { return true })
	if e.node.Dedupe.Traits().Shared {
		e.dedupe.watchSilence()
	}
	e.destinations.save()
}

// resume starts the tasks of every destination whose tasks are not running. It does nothing after Engine.Stop.
func (e *Engine) resume() {
	if e.stopped {
		return
	}
	// This node may have been out of contact with its dedupe group. A sink that a reload has added or changed must then
	// wait, like the other sinks, until the node has checked that it still owns its claims.
	if e.node.Dedupe.Traits().Shared {
		e.dedupe.watchSilence()
	}
	e.holdBack()
	for _, d := range e.destinations {
		d.start(overflow.Engine{Operator: e.operator, Operating: e.operating, Snapshot: e.snapshot})
	}
	e.dedupe.wake.Notify()
	e.destinations.wake()
}

// halt stops the tasks of the destinations in ds, and waits until their workers have finished. It waits for a webhook's
// running HTTP calls only if drain returns true for that destination. Otherwise those calls continue.
func (e *Engine) halt(ctx context.Context, ds destinations, drain func(*destination) bool) error {
	var halted []<-chan struct{}
	err := e.node.On(ctx, "halt", func() {
		for _, d := range ds {
			halted = append(halted, d.halt(drain(d)))
		}
	})
	for _, done := range halted {
		select {
		case <-done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}
