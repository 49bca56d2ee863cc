package delivery

import (
	"slices"
	"time"

	"github.com/relay/relay/internal/deliver/delivery/batch"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/delivery/fleet"
	"github.com/relay/relay/internal/deliver/delivery/lease"
	"github.com/relay/relay/internal/deliver/delivery/link"
	"github.com/relay/relay/internal/deliver/delivery/overflow"
	"github.com/relay/relay/internal/store/routing"
)

// choreWorkers is how many workers a destination has for reading, parking and requeueing messages. The workers that
// send messages are counted separately.
const choreWorkers = 4

// A destination is one destination from the config. It adds to driver.Destination the fields that only the engine uses.
type destination struct {
	*driver.Destination
	// leases is the driver of a webhook or an inbox, and nil for other destinations. It is kept here so that its leases
	// can survive a change of the destination's settings.
	leases lease.Driver
	// keysFreed is the destination's settings for which dead letters were last made to stop blocking their keys. It
	// prevents doing that work twice for the same settings.
	keysFreed *driver.Spec
}

// adopt applies spec, the destination's settings. If spec differs from the current spec, the caller must have stopped
// the destination's tasks.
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
func (d *destination) start(engine overflow.Engine) {
	if !d.Start(d.newDriver) {
		return
	}
	overflow.Start(d.Destination, engine)
	// A destination with sites needs no requeue task: it parks only dead letters, and no timer returns a dead letter to
	// the queue.
	if d.Spec.Sites == nil {
		d.Work(d.Name+"/requeue", d.requeueDue)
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

// halt stops the destination's tasks, and returns a channel that is closed once they have ended. If drain is set, a
// webhook first waits for its running HTTP calls to finish.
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

// destinations is the engine's list of destinations, in the config's order. The last entry is an internal destination,
// which holds the messages whose topic no other destination takes.
type destinations []*destination

func (ds destinations) find(name string) *destination {
	for _, d := range ds {
		if d.Name == name {
			return d
		}
	}
	return nil
}

// configured returns the destinations from the config, without the internal destination for unrouted messages. If name
// is not empty, it returns only the destination with that name.
func (ds destinations) configured(name string) (found destinations) {
	for _, d := range ds {
		if d.Name != routing.Unrouted && (name == "" || d.Name == name) {
			found = append(found, d)
		}
	}
	return found
}

// sinks returns the destinations that are sinks, which means that they do not forward messages to another node.
func (ds destinations) sinks() destinations {
	return slices.DeleteFunc(slices.Clone(ds), func(d *destination) bool { return d.Spec.Traits().Forwards })
}

// fleets yields the driver of each destination that sends to sites.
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

// save calls Save on each destination, which prepares its progress for the journal's next commit. It reports whether
// any destination had something new to save.
func (ds destinations) save() (changed bool) {
	for _, d := range ds {
		changed = d.Save() || changed
	}
	return changed
}
