package delivery

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/gate"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/loop"
)

// An outlet is what a destination's drivers share. It outlives changes of its spec.
type outlet struct {
	*shared
	tasks
	name    string // of its queue
	label   string // in metrics, where a site has its destination's name
	fleet   *fleet // nil unless it is a site
	log     *slog.Logger
	spec    *Spec
	queue   *queue.Queue
	gate    *gate.Gate
	state   State
	saved   State // as of the last save
	unsaved bool  // some other note has been set since

	delivered  func(latency time.Duration) // for metrics
	pace       *rate.Limiter               // nil: no limit
	throttled  time.Time                   // until when the rate last held a send back
	unanswered time.Time                   // since when sends have been under way with no answer; zero if none is
	recheckErr error                       // dedupe's, on the copies that wait on a claim
}

// A driver sends a destination's messages: in batches, or in single calls.
type driver interface {
	// step does some work or waits for some, and finish runs after the last step before a halt.
	step(*loop.Task) error
	finish(*loop.Task)
	// asks reports whether it wants to speak to the receiver even with nothing to send.
	asks() bool
	// gateChanged is called when the gate may have a new answer.
	gateChanged()
	describe(*operate.Destination)
}

// A destination is an outlet and its driver.
type destination struct {
	*outlet
	driver    driver
	lane      lane
	calls     leaser // the driver, if it is one; it outlives halts, since its leases do
	heartbeat time.Duration
	keysFreed *Spec // the spec under which its dead letters last let go of their keys
}

// newDestination returns a destination or, given a fleet, one of that one's sites.
func newDestination(s *shared, name string, f *fleet) *destination {
	label, site := routing.SplitRoute(name)
	o := &outlet{
		shared: s,
		name:   name,
		label:  label,
		fleet:  f,
		log:    s.Logger.With("destination", label),
		queue:  s.queues.Queue(name),
	}
	gateLog := o.log
	if f == nil {
		o.tasks = tasks{loop: s.Loop, pool: s.Loop.NewPool(name, 1), log: o.log}
	} else { // sites come and go, and `relay sites` has their states
		o.log = o.log.With("site", site)
		gateLog = slog.New(slog.DiscardHandler)
		o.tasks = tasks{loop: s.Loop, pool: f.pool, log: o.log}
	}
	o.state = decodeState(s.Dir.Messages.Note(StateNote(name)))
	o.saved = o.state
	o.delivered = s.Events.Deliveries(label)
	d := &destination{outlet: o, lane: loadLane(s.Dir.Messages, name)}
	o.gate = gate.New(gate.Options{
		Name: label, Loop: s.Loop, Logger: gateLog, OnChange: d.gateChanged, Demand: d.wantsToSend,
		Retrying: func() bool { return o.queue.Parked().Count[parked.Retrying] > 0 },
		OnDelay:  func(delay time.Duration) { s.Events.RetryDelay(label, delay) },
	})
	return d
}

// choreWorkers read, park, requeue and ask, beside the sends.
const choreWorkers = 4

// adopt gives a destination a spec. It is halted, unless that is the one in force.
func (d *destination) adopt(spec *Spec, heartbeat time.Duration) {
	old := d.spec
	wait := d.state.wait()
	d.spec = spec
	d.heartbeat = heartbeat
	if old != spec {
		d.pace = nil
		d.driver = nil
		if spec.Rate > 0 {
			d.pace = rate.NewLimiter(rate.Limit(spec.Rate), int(min(max(spec.Rate/10, 1), 1<<20)))
		}
		d.gate.Hold(nil)
		workers := choreWorkers + 1
		if spec.caller() != nil {
			workers = choreWorkers + max(spec.Concurrency, 1)
		} else if spec.Sites != nil || d.fleet != nil {
			workers = fleetWorkers
		}
		if d.calls != nil && spec.keepsLeases(old) {
			workers += d.calls.underWay()
		} else {
			d.calls = nil
		}
		d.pool.Resize(workers)
	}
	d.applyRetry(nil)
	d.gate.SetPaused(d.state.Paused)
	switch {
	case old == nil && wait > 0:
		d.gate.Failed(errors.New("the receiver asked for a pause, with Retry-After, before the restart"), wait)
	case old != nil && old != spec && d.gate.Failures() > 0 && d.gate.Policy().Enabled && (d.gate.NotBefore().IsZero() || old.Address() != spec.Address()):
		d.gate.RetryNow() // the new settings may fix the failure
	}
	d.queue.CatchUp()
}

// applyRetry puts the spec's policy in force, under the operator's switch if there is one.
func (d *destination) applyRetry(enabled *bool) {
	policy := d.spec.Retry
	if enabled != nil {
		policy.Enabled = *enabled
	}
	d.gate.SetPolicy(policy)
	if d.calls != nil {
		d.calls.configure()
	}
}

func (d *destination) wantsToSend() bool {
	c := d.queue.Counts()
	return (d.driver != nil && d.driver.asks()) || c.Pending().Count > c.Parked.Count[parked.Delayed]
}

func (d *destination) gateChanged() {
	d.wake.Notify()
	if d.driver != nil {
		d.driver.gateChanged()
	}
	d.state.obey(d.gate.NotBefore())
	if d.state != d.saved {
		d.progressed.Notify()
	}
}

func (d *destination) start() {
	if !d.begin() {
		return
	}
	switch {
	case d.driver != nil: // only a command has halted it
	case d.spec.Sites != nil:
		d.driver = newFleet(d.outlet)
	case !d.spec.leases():
		d.driver = newSender(d.outlet, &d.lane, func() time.Duration { return d.heartbeat })
	case d.calls == nil:
		d.calls = newLeaser(d.outlet)
		fallthrough
	default:
		d.driver = d.calls
	}
	d.gate.Configure(d.run.ctx, d.spec.checks())
	d.repeat(d.name+"/send", d.driver.step, d.driver.finish)
	if f := d.sites(); f != nil {
		f.start()
		return
	}
	if d.fleet == nil { // a site parks only dead letters
		d.repeat(d.name+"/release", d.release, nil)
	}
	if l := d.link(); l != nil {
		l.start()
	}
}

// link returns nil unless the destination is another relay.
func (d *destination) link() *link {
	if s, ok := d.driver.(*sender); ok {
		return s.link
	}
	return nil
}

// sites returns nil unless the destination has them, and has been started.
func (d *destination) sites() *fleet {
	f, _ := d.driver.(*fleet)
	return f
}

// eachLink calls visit for the destination if it is another relay, and for each of its sites that is connected.
func (d *destination) eachLink(visit func(*destination)) {
	if f := d.sites(); f != nil {
		for _, s := range f.running {
			visit(s.destination)
		}
	} else if d.link() != nil {
		visit(d)
	}
}

// halt ends the tasks. With drain, a webhook's calls are awaited first.
func (d *destination) halt(drain bool) <-chan struct{} {
	if d.calls != nil {
		d.calls.suspend(drain)
	}
	return d.end()
}

func (d *destination) cancelCalls() {
	if d.calls != nil {
		d.calls.cancelCalls()
	}
}

func (d *destination) close() {
	d.gate.Close()
	d.pool.Close()
}

// save notes what has changed, and reports whether anything had.
func (d *destination) save() bool {
	if !d.queue.Changed() && !d.lane.unsaved() && !d.unsaved && d.state == d.saved {
		return false
	}
	notes := journal.Notes{}
	if d.state != d.saved {
		notes[StateNote(d.name)] = d.state.Encode()
		d.saved = d.state
	}
	d.lane.note(notes, d.name)
	d.queue.Save(notes)
	d.unsaved = false
	return true
}

// readable returns the position up to which the destination may read.
func (o *outlet) readable() uint64 {
	if o.spec.traits().Forwards {
		return o.head.Position
	}
	return min(o.deduped.Place.Position, o.head.Position)
}

// newRead returns a read of the queue from a cursor, to be given its limits and form.
func (o *outlet) newRead(from queue.Cursor) queue.Read {
	return queue.Read{From: from, To: o.readable(), Table: o.Intake.Table(), Verdicts: o.verdicts()}
}

func (o *outlet) verdicts() *deduper.Verdicts {
	if o.spec.traits().Forwards {
		return nil
	}
	return o.deduper.Verdicts(o.name)
}

// commit stores a change. A halt waits for it, and does not cancel it.
func (o *outlet) commit(t *loop.Task, c *queue.Change) error {
	if c.Empty() {
		return nil
	}
	hadDead := o.queue.Parked().Count[parked.Dead] > 0
	err := o.complete(t, func(ctx context.Context) error { return o.queue.Commit(ctx, c) })
	if errors.Is(err, storage.ErrFull) {
		err = errors.Join(err, o.do(t, func(ctx context.Context) error { return o.queues.Redecide(ctx, o.queue, c) }))
	}
	if err != nil {
		return err
	}
	if !hadDead && o.queue.Parked().Count[parked.Dead] > 0 {
		o.log.Warn("destination has dead letters", "see", "relay dead list")
	}
	o.gate.Poll()
	o.wake.Notify()
	o.progressed.Notify()
	return nil
}

// throttle takes n messages' worth of the rate limit, or returns how long it is until it can.
func (o *outlet) throttle(n int) time.Duration {
	if o.pace == nil || o.pace.AllowN(time.Now(), n) {
		return 0
	}
	wait := max(time.Duration((float64(n)-o.pace.Tokens())/o.spec.Rate*float64(time.Second)), time.Millisecond)
	o.throttled = time.Now().Add(wait)
	return wait
}

// destinations are in the config's order, and then comes the one for unrouted messages.
type destinations []*destination

func (ds destinations) find(name string) *destination {
	for _, d := range ds {
		if d.name == name {
			return d
		}
	}
	return nil
}

// configured returns the destinations that the operator knows of, or the one of them with a name.
func (ds destinations) configured(name string) (found destinations) {
	for _, d := range ds {
		if d.name != routing.Unrouted && (name == "" || d.name == name) {
			found = append(found, d)
		}
	}
	return found
}

func (ds destinations) wake() {
	for _, d := range ds {
		d.wake.Notify()
	}
}

func (ds destinations) save() (changed bool) {
	for _, d := range ds {
		changed = d.save() || changed
	}
	return changed
}

// sinks returns those that do not forward.
func (ds destinations) sinks() destinations {
	return slices.DeleteFunc(slices.Clone(ds), func(d *destination) bool { return d.spec.traits().Forwards })
}
