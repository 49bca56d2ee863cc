package delivery

import (
	"slices"
	"time"

	"github.com/relay/relay/internal/deliver/delivery/batch"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/delivery/fleet"
	"github.com/relay/relay/internal/deliver/delivery/lease"
	"github.com/relay/relay/internal/deliver/delivery/link"
	"github.com/relay/relay/internal/store/routing"
)

// choreWorkers is how many of a destination's workers read, park and requeue, beside those that send.
const choreWorkers = 4

// A destination is a configured destination, with what only the engine keeps for it.
type destination struct {
	*driver.Destination
	leases    lease.Driver // the driver, if it leases messages; its leases can outlast a change of the spec
	keysFreed *driver.Spec // the spec under which the dead letters last stopped blocking their keys
}

// adopt puts a spec in force. The destination is halted, unless that spec is in force already.
func (d *destination) adopt(spec *driver.Spec, heartbeat time.Duration) {
	if spec != d.Spec {
		workers := choreWorkers + 1
		if spec.Caller() != nil {
			workers = choreWorkers + max(spec.Concurrency, 1)
		} else if spec.Sites != nil {
			workers = fleet.Workers
		}
		if d.leases != nil && spec.KeepsLeases(d.Spec) {
			workers += d.leases.UnderWay()
		} else {
			d.leases = nil
		}
		d.Tasks.Pool.Resize(workers)
	}

	d.Heartbeat = heartbeat
	if spec.IsRelay() {
		d.Adopt(spec, d.Ledger)
	} else {
		d.Adopt(spec, d.Queue)
	}
	if d.leases != nil {
		d.leases.Configure()
	}
}

func (d *destination) setRetry(enabled bool) {
	d.SetRetry(enabled)
	if d.leases != nil {
		d.leases.Configure()
	}
}

// start starts the destination's tasks, unless they are running.
func (d *destination) start() {
	if d.Start(d.newDriver) && d.Spec.Sites == nil { // Sites park only dead letters, which never fall due.
		d.Tasks.Repeat(d.Name+"/requeue", d.requeueDue, nil)
	}
}

func (d *destination) newDriver() driver.Driver {
	switch {
	case d.Spec.Sites != nil:
		return fleet.New(d.Destination)
	case d.Spec.IsRelay():
		return link.New(d.Destination)
	case !d.Spec.Leases():
		return batch.NewSink(d.Destination)
	case d.leases == nil:
		d.leases = lease.New(d.Destination)
	}
	return d.leases
}

// halt ends the tasks, and returns a channel that is closed once they are over. With drain, a webhook's calls are
// awaited first.
func (d *destination) halt(drain bool) <-chan struct{} {
	if d.leases != nil {
		d.leases.Suspend(drain)
	}
	return d.Tasks.End()
}

func (d *destination) retryNow() {
	if d.Driver != nil {
		d.Driver.Hurry()
	}
	d.Gate.RetryNow()
}

func (d *destination) close() {
	d.Gate.Close()
	d.Tasks.Pool.Close()
}

// destinations are in the config's order. The destination for unrouted messages comes last.
type destinations []*destination

func (ds destinations) find(name string) *destination {
	for _, d := range ds {
		if d.Name == name {
			return d
		}
	}
	return nil
}

// configured returns the destinations that the operator knows of. Given a name, it returns only that one.
func (ds destinations) configured(name string) (found destinations) {
	for _, d := range ds {
		if d.Name != routing.Unrouted && (name == "" || d.Name == name) {
			found = append(found, d)
		}
	}
	return found
}

// sinks returns the destinations that do not forward.
func (ds destinations) sinks() destinations {
	return slices.DeleteFunc(slices.Clone(ds), func(d *destination) bool { return d.Spec.Traits().Forwards })
}

// fleets yields the drivers of the destinations with sites.
func (ds destinations) fleets(yield func(*fleet.Fleet) bool) {
	for _, d := range ds {
		if f, ok := d.Driver.(*fleet.Fleet); ok && !yield(f) {
			return
		}
	}
}

func (ds destinations) cancelCalls() {
	for _, d := range ds {
		if d.leases != nil {
			d.leases.CancelCalls()
		}
	}
}

func (ds destinations) wake() {
	for _, d := range ds {
		d.Tasks.Wake.Notify()
	}
}

// save notes what has changed, and reports whether anything had.
func (ds destinations) save() (changed bool) {
	for _, d := range ds {
		changed = d.Save() || changed
	}
	return changed
}
