package delivery

import (
	"errors"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/delivery/lease"
	"github.com/relay/relay/internal/deliver/gate"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
)

// A destination is a driver.Destination and its driver.
type destination struct {
	*driver.Destination
	driver    driver.Driver
	fleet     *fleet // nil unless it is a site
	lane      lane
	calls     lease.Driver // the driver, if it is one; it outlives halts, since its leases do
	heartbeat time.Duration
	keysFreed *driver.Spec // the spec under which its dead letters last let go of their keys
}

// newDestination returns a destination or, given a fleet, one of that one's sites.
func newDestination(s *driver.Node, name string, f *fleet) *destination {
	label, site := routing.SplitRoute(name)
	o := &driver.Destination{
		Node:  s,
		Name:  name,
		Label: label,
		Log:   s.Logger.With("destination", label),
		Queue: s.Queues.Queue(name),
	}
	gateLog := o.Log
	if f == nil {
		o.Tasks = driver.NewTasks(s.Loop, s.Loop.NewPool(name, 1), o.Log)
	} else { // sites come and go, and `relay sites` has their states
		o.Log = o.Log.With("site", site)
		gateLog = slog.New(slog.DiscardHandler)
		o.Tasks = driver.NewTasks(s.Loop, f.Tasks.Pool, o.Log)
	}
	o.State = driver.DecodeState(s.Dir.Messages.Note(driver.StateNote(name)))
	o.Saved = o.State
	o.Delivered = s.Events.Deliveries(label)
	d := &destination{Destination: o, fleet: f, lane: loadLane(s.Dir.Messages, name)}
	o.Gate = gate.New(gate.Options{
		Name: label, Loop: s.Loop, Logger: gateLog, OnChange: d.gateChanged, Demand: d.wantsToSend,
		Retrying: func() bool { return o.Queue.Parked().Count[parked.Retrying] > 0 },
		OnDelay:  func(delay time.Duration) { s.Events.RetryDelay(label, delay) },
	})
	return d
}

// choreWorkers read, park, requeue and ask, beside the sends.
const choreWorkers = 4

// adopt gives a destination a spec. It is halted, unless that is the one in force.
func (d *destination) adopt(spec *driver.Spec, heartbeat time.Duration) {
	old := d.Spec
	wait := d.State.Wait()
	d.Spec = spec
	d.heartbeat = heartbeat
	if old != spec {
		d.Pace = nil
		d.driver = nil
		if spec.Rate > 0 {
			d.Pace = rate.NewLimiter(rate.Limit(spec.Rate), int(min(max(spec.Rate/10, 1), 1<<20)))
		}
		d.Gate.Hold(nil)
		workers := choreWorkers + 1
		if spec.Caller() != nil {
			workers = choreWorkers + max(spec.Concurrency, 1)
		} else if spec.Sites != nil || d.fleet != nil {
			workers = fleetWorkers
		}
		if d.calls != nil && spec.KeepsLeases(old) {
			workers += d.calls.UnderWay()
		} else {
			d.calls = nil
		}
		d.Tasks.Pool.Resize(workers)
	}
	d.applyRetry(nil)
	d.Gate.SetPaused(d.State.Paused)
	switch {
	case old == nil && wait > 0:
		d.Gate.Failed(errors.New("the receiver asked for a pause, with Retry-After, before the restart"), wait)
	case old != nil && old != spec && d.Gate.Failures() > 0 && d.Gate.Policy().Enabled && (d.Gate.NotBefore().IsZero() || old.Address() != spec.Address()):
		d.Gate.RetryNow() // the new settings may fix the failure
	}
	d.Queue.CatchUp()
}

// applyRetry puts the spec's policy in force, under the operator's switch if there is one.
func (d *destination) applyRetry(enabled *bool) {
	policy := d.Spec.Retry
	if enabled != nil {
		policy.Enabled = *enabled
	}
	d.Gate.SetPolicy(policy)
	if d.calls != nil {
		d.calls.Configure()
	}
}

func (d *destination) wantsToSend() bool {
	c := d.Queue.Counts()
	return (d.driver != nil && d.driver.Asks()) || c.Pending().Count > c.Parked.Count[parked.Delayed]
}

func (d *destination) gateChanged() {
	d.Tasks.Wake.Notify()
	if d.driver != nil {
		d.driver.GateChanged()
	}
	d.State.Obey(d.Gate.NotBefore())
	if d.State != d.Saved {
		d.Node.Progressed.Notify()
	}
}

func (d *destination) start() {
	if !d.Tasks.Begin() {
		return
	}
	switch {
	case d.driver != nil: // only a command has halted it
	case d.Spec.Sites != nil:
		d.driver = newFleet(d.Destination)
	case !d.Spec.Leases():
		d.driver = newSender(d.Destination, d.fleet, &d.lane, func() time.Duration { return d.heartbeat })
	case d.calls == nil:
		d.calls = lease.New(d.Destination)
		fallthrough
	default:
		d.driver = d.calls
	}
	d.Gate.Configure(d.Tasks.Context(), d.Spec.GateChecks())
	d.Tasks.Repeat(d.Name+"/send", d.driver.Step, d.driver.Finish)
	if f := d.sites(); f != nil {
		f.start()
		return
	}
	if d.fleet == nil { // a site parks only dead letters
		d.Tasks.Repeat(d.Name+"/release", d.release, nil)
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
		d.calls.Suspend(drain)
	}
	return d.Tasks.End()
}

func (d *destination) cancelCalls() {
	if d.calls != nil {
		d.calls.CancelCalls()
	}
}

func (d *destination) close() {
	d.Gate.Close()
	d.Tasks.Pool.Close()
}

// save notes what has changed, and reports whether anything had.
func (d *destination) save() bool {
	if !d.Queue.Changed() && !d.lane.unsaved() && !d.Unsaved && d.State == d.Saved {
		return false
	}
	notes := journal.Notes{}
	if d.State != d.Saved {
		notes[driver.StateNote(d.Name)] = d.State.Encode()
		d.Saved = d.State
	}
	d.lane.note(notes, d.Name)
	d.Queue.Save(notes)
	d.Unsaved = false
	return true
}

// destinations are in the config's order, and then comes the one for unrouted messages.
type destinations []*destination

func (ds destinations) find(name string) *destination {
	for _, d := range ds {
		if d.Name == name {
			return d
		}
	}
	return nil
}

// configured returns the destinations that the operator knows of, or the one of them with a name.
func (ds destinations) configured(name string) (found destinations) {
	for _, d := range ds {
		if d.Name != routing.Unrouted && (name == "" || d.Name == name) {
			found = append(found, d)
		}
	}
	return found
}

func (ds destinations) wake() {
	for _, d := range ds {
		d.Tasks.Wake.Notify()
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
	return slices.DeleteFunc(slices.Clone(ds), func(d *destination) bool { return d.Spec.Traits().Forwards })
}
