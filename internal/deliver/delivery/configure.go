package delivery

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/delivery/lease"
	"github.com/relay/relay/internal/deliver/sites"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// Settings are all that an engine is told, at the start and at each reload.
type Settings struct {
	// A destination whose *Spec is the one in force goes on undisturbed.
	Destinations []*driver.Spec
	RetryEnabled bool
	Heartbeat    time.Duration
}

// specs are those of the configured destinations, and then that of the destination for unrouted messages.
type specs []*driver.Spec

func (ss specs) find(name string) *driver.Spec {
	if i := slices.IndexFunc(ss, func(s *driver.Spec) bool { return s.Name == name }); i >= 0 {
		return ss[i]
	}
	return nil
}

// Configure puts settings in force. It refuses, and changes nothing, if they would strand a backlog. When it returns,
// the replaced specs have no send under way, except for a webhook's calls, which finish.
func (e *Engine) Configure(ctx context.Context, s Settings) error {
	if err := e.operating.Acquire(ctx, 1); err != nil {
		return err
	}
	defer e.operating.Release(1)

	next := specs(append(slices.Clone(s.Destinations), &driver.Spec{Name: routing.Unrouted}))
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

	ctx = context.WithoutCancel(ctx) // From here on, a cancel would leave the settings half applied.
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
	_ = e.node.Dir.Messages.Sync() // If this fails, the notes go with the next commit.
	return errors.Join(err, e.node.On(ctx, "configure", e.resume))
}

// routes returns what intake must know of some destinations.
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
			limit := &intake.Limit{Destination: spec.Name, MaxBytes: spec.MaxPendingBytes, PayloadBytes: payloadBytes}
			routes.Limits = append(routes.Limits, limit)
		}
	}
	return routes
}

// prepareBacklogs gives the roster its rules, and notes which destinations are links and which are sinks.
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

// adopt makes the engine's destinations those of some specs.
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
	e.node.Dir.SetUsers(users)
	e.dropStreams(func(string) bool { return true })
	e.dedupe.follow()
	if e.node.Dedupe.Traits().Shared {
		e.dedupe.watchSilence()
	}
	e.destinations.save()
}

// resume starts the destinations that are halted, unless the engine has been stopped.
func (e *Engine) resume() {
	if e.stopped {
		return
	}
	if e.node.Dedupe.Traits().Shared { // A new or changed sink must not send before the claims are checked.
		e.dedupe.watchSilence()
	}
	for _, d := range e.destinations {
		d.start()
	}
	e.dedupe.wake.Notify()
	e.destinations.wake()
}

// halt stops the tasks of some destinations, and waits until none of their workers is running. A webhook's calls go
// on, unless drain picks its destination. Then halt waits for those calls too.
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
