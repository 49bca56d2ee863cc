package delivery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/delivery/lease"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/loop"
)

// ErrBacklog is the error for settings that leave out a destination with undelivered messages.
var ErrBacklog = errors.New("it would leave a backlog with no destination")

// Configure puts settings in force. It refuses, and changes nothing, if they leave out a destination
// that has a backlog. When it returns, the replaced specs have no send under way but a webhook's calls,
// which finish.
func (e *Engine) Configure(ctx context.Context, s Settings) error {
	if err := e.operating.Acquire(ctx, 1); err != nil {
		return err
	}
	defer e.operating.Release(1)

	specs := append(slices.Clone(s.Destinations), &driver.Spec{Name: routing.Unrouted})
	find := func(name string) *driver.Spec {
		if i := slices.IndexFunc(specs, func(s *driver.Spec) bool { return s.Name == name }); i >= 0 {
			return specs[i]
		}
		return nil
	}
	var outgoing destinations
	if err := e.On(ctx, "configure", func() {
		outgoing = slices.DeleteFunc(
			slices.Clone(e.destinations),
			func(d *destination) bool { return find(d.Name) == d.Spec },
		)
	}); err != nil {
		return err
	}

	ctx = context.WithoutCancel(ctx) // from here on, a cancel would leave it half applied
	err := e.halt(
		ctx,
		outgoing,
		func(d *destination) bool { return find(d.Name) == nil || !find(d.Name).KeepsLeases(d.Spec) },
	)
	if err == nil && slices.ContainsFunc(outgoing, func(d *destination) bool {
		return d.Spec.Traits().Forwards && find(d.Name) != nil && !find(d.Name).Traits().Forwards
	}) {
		err = e.holdDedupe(ctx)
	}
	for _, spec := range s.Destinations { // before producers must wait, since it may ask Redis
		if err == nil && !spec.Traits().Forwards {
			err = e.Queues.ReleaseDiscarded(ctx, e.Queues.Queue(spec.Name))
			if err != nil {
				err = fmt.Errorf("destination %q cannot become a sink until dedupe answers: %w", spec.Name, err)
			}
		}
	}
	if err == nil {
		err = e.Intake.Reroute(e.routes(s.Destinations), func() error {
			names := e.Queues.Names()
			if err := e.checkLeftOut(ctx, names, find); err != nil {
				return err
			}
			for _, name := range names {
				if spec := find(name); spec != nil && !spec.Traits().Forwards {
					if err := e.takeBack(ctx, name); err != nil {
						return err
					}
				}
			}
			e.setFleets(specs, find)
			return e.On(ctx, "configure", func() { e.adopt(s, specs) })
		})
	}
	_ = e.Dir.Messages.Sync() // new lanes, before they are used; if it fails, the worst is a repeat
	return errors.Join(err, e.On(ctx, "configure", e.resume))
}

// holdDedupe is for a link that becomes a sink. A verdict that left that sink out could make a duplicate
// of a message that was discarded at the link and sent again.
func (e *Engine) holdDedupe(ctx context.Context) error {
	for ; ; time.Sleep(time.Millisecond) {
		if idle, err := loop.Call(ctx, e.Loop, "configure", e.dedupe.hold); idle || err != nil {
			return err
		}
	}
}

func (e *Engine) routes(specs []*driver.Spec) (routes intake.Routes) {
	for _, spec := range specs {
		rule := spec.Rule()
		q := e.Queues.Queue(spec.Name)
		held := func() (uint64, uint64) {
			c := q.Counts()
			return c.Pending().Bytes, c.Parked.DeadBytes
		}
		if spec.Sites != nil {
			f := e.Queues.Fleet(spec.Name)
			rule.Sites = f
			held = f.Held
			rule.MayBeSite = func(name string) bool { return e.mayBeSite(spec, name) }
		}
		routes.Table = append(routes.Table, rule)
		if spec.MaxPendingBytes > 0 {
			routes.Limits = append(
				routes.Limits,
				&intake.Limit{Destination: spec.Name, MaxBytes: spec.MaxPendingBytes, Held: held},
			)
		}
	}
	return routes
}

// takeBack queues a destination's forwarded messages again. It has become a sink, so no receipt will come.
func (e *Engine) takeBack(ctx context.Context, name string) error {
	q := e.Queues.Queue(name)
	if q.GiveUp(func(queue.Holding) bool { return true }, 0) == 0 {
		return nil
	}
	resent, err := q.Resend(ctx)
	e.Logger.Warn(
		"a link has become a sink, which gets the messages that had no receipt",
		"destination",
		name,
		"messages",
		resent.Queued,
	)
	return err
}

// checkLeftOut refuses to go on without a destination or a site for which anything is undelivered.
func (e *Engine) checkLeftOut(ctx context.Context, queues []string, find func(string) *driver.Spec) error {
	fleets := e.Queues.FleetNames()
	for _, name := range queues {
		destination, site := routing.SplitRoute(name)
		spec := find(destination)
		counts := e.Queues.Queue(name).Counts()
		n := counts.Pending().Count + counts.Forwarded
		hasSites := spec != nil && spec.Sites != nil
		switch {
		case n == 0:
		case site != "" && (!hasSites || !spec.Matches(site)):
			return fmt.Errorf(
				"%w: site %q has %s undelivered and is not among the sites of destination %q: put it back until it has them, "+
					"or until you have run `relay forget %[2]s --discard`",
				ErrBacklog,
				site,
				operate.Messages(n),
				destination,
			)
		case site != "" || slices.Contains(fleets, name):
		case spec == nil:
			return fmt.Errorf(
				"%w: destination %q has %s undelivered and is not in the config: put it back under that name (its URL may change) "+
					"until it has drained, or until you have run `relay discard --destination %s --all`",
				ErrBacklog,
				name,
				operate.Messages(n),
				name,
			)
		case hasSites && !e.Dir.Messages.RecoveredPastDamage(): // which may have taken the note that it had sites before
			return fmt.Errorf(
				"%w: destination %q has %s undelivered, which no site would get: give the sites a destination of another name",
				ErrBacklog,
				name,
				operate.Messages(n),
			)
		}
	}
	for _, name := range fleets { // or whatever takes its name would get its last broadcasts
		if spec := find(name); spec == nil || spec.Sites == nil {
			if err := e.Queues.Fleet(name).Follow(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// setFleets retires the sites that some specs leave out, and gives each that they match a queue.
func (e *Engine) setFleets(specs []*driver.Spec, find func(string) *driver.Spec) {
	var fleets []listing
	for _, spec := range specs {
		if spec.Sites != nil {
			fleets = append(fleets, listing{e.Queues.Fleet(spec.Name), spec})
			fleets[len(fleets)-1].Form()
		}
	}
	e.roster.set(fleets)
	for _, name := range e.Queues.FleetNames() {
		f := e.Queues.Fleet(name)
		spec := cmp.Or(find(name), &driver.Spec{})
		for _, q := range f.Queues() {
			if !spec.Matches(q.Site()) {
				retire(f, q.Site())
			}
		}
		f.Measure()
		if spec.Sites == nil {
			f.Disband()
		}
	}
	_ = e.roster.refresh() // the invites report their own errors, and are read again
}

func (e *Engine) adopt(s Settings, specs []*driver.Spec) {
	if e.destinations == nil {
		e.start()
	}
	e.destinations.save()
	var next destinations
	users := storage.Users{Holders: map[string]storage.Holder{}, ShedClaims: e.Dedupe.Shed}
	for _, spec := range specs {
		d := e.destinations.find(spec.Name)
		if d == nil {
			d = newDestination(e.Node, spec.Name, nil)
		}
		d.adopt(spec, s.Heartbeat)
		next = append(next, d)
		users.Holders[d.Name] = d.Queue
		if spec.Sites != nil {
			users.Holders[d.Name] = e.Queues.Fleet(d.Name)
		} else if !spec.Traits().Forwards {
			users.ClaimBytes = e.Dedupe.Traits().ClaimBytes
		}
	}
	for _, d := range e.destinations {
		if !slices.Contains(next, d) {
			d.close()
		}
	}
	e.destinations = next
	lease.ForgetOthers(e.Dir.Messages, specs)
	e.retryDefault = s.RetryEnabled
	e.retrySwitch = nil
	e.Dir.SetUsers(users)
	e.dropStreams(slices.Sorted(maps.Keys(e.Streams)))
	e.dedupe.follow()
	if e.Dedupe.Traits().Shared {
		e.dedupe.watchSilence()
	}
	e.destinations.save()
}

// resume starts the destinations that are halted, unless the engine has been stopped.
func (e *Engine) resume() {
	if e.stopped {
		return
	}
	if e.Dedupe.Traits().Shared { // a new or changed sink must not send before the claims are checked
		e.dedupe.watchSilence()
	}
	for _, d := range e.destinations {
		d.start()
	}
	e.dedupe.held = false
	e.dedupe.wake.Notify()
	e.destinations.wake()
}

// halt stops destinations' tasks, and waits until none of their workers is running. A webhook's calls
// go on, unless drain picks it: then halt waits for those too.
func (e *Engine) halt(ctx context.Context, ds destinations, drain func(*destination) bool) error {
	var halted []<-chan struct{}
	err := e.On(ctx, "halt", func() {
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
