// Package overflow carries out when_full: drop_oldest. It is one more task of a destination, which drops the oldest
// messages whenever the backlog has grown past max_pending_bytes.
//
// This package decides when to drop. operate.Operator.DropOldest decides what to drop, and intake.Overflow makes
// producers wait when they are faster than the drops.
//
// Only code on the event loop may use the state in this package.
package overflow

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/loop"
)

const (
	// leastPause is the shortest time that the destination gets for sending, between two drops.
	leastPause = 5 * time.Millisecond
	// logEvery is how often the log says that messages are being dropped.
	logEvery = time.Hour
	// shortShare says how many messages are dropped when the storage is full: one in this many.
	shortShare = 8
)

// Engine is what a task needs of the engine that runs its destination.
type Engine struct {
	Operator  *operate.Operator
	Operating *semaphore.Weighted // held during a reload or an operator's command
	Snapshot  func(context.Context) (*operate.Snapshot, error)
}

// A task drops the oldest messages of one destination.
type task struct {
	Engine
	dest  *driver.Destination
	limit *intake.Limit

	last      operate.Dropped // the result of the latest drop
	droppedAt time.Time
	loggedAt  time.Time
	// noneExpired describes the dead letters when they were last known to have no expired letter among them.
	noneExpired letters
}

// letters is a summary of a destination's dead letters. It changes when a letter is added.
type letters struct{ count, bytes uint64 }

// Start starts the task of a destination whose tasks have just begun. It does nothing unless the destination drops its
// oldest messages.
func Start(dest *driver.Destination, engine Engine) {
	limit := dest.Node.Intake.Limit(dest.Name)
	if limit == nil || limit.Overflow == nil {
		return
	}
	o := &task{Engine: engine, dest: dest, limit: limit}
	limit.Overflow.OnWait(func() { dest.Node.Loop.Post("overflow", dest.Tasks.Wake.Notify) })
	dest.Tasks.Repeat(dest.Name+"/overflow", o.step, nil)
}

// step drops messages if that is due, and otherwise waits.
func (o *task) step(t *loop.Task) error {
	tasks := o.dest.Tasks
	if !o.due() {
		return tasks.Wait(t, o.dest.Node.TidyEvery)
	}
	began := time.Now()
	err := o.dest.WhileStill(t, func() error { return tasks.Do(t, o.drop) })
	o.dest.Node.Progressed.Notify()
	if !errors.Is(err, context.Canceled) {
		o.limit.Overflow.SetFailure(err)
	}
	// Give the destination as long for sending as the drop took. Otherwise fast producers could stop all delivery.
	tasks.Rest(t, max(time.Since(began), leastPause))
	return err
}

func (o *task) due() bool {
	// A message that was spared can be dropped once its send has failed.
	pending, dead := o.limit.PayloadBytes()
	looksAgain := o.last.UnderWay > 0 && time.Since(o.droppedAt) >= o.dest.Node.TidyEvery
	return o.limit.NeedsDrop() || (looksAgain && pending+dead > o.limit.MaxBytes)
}

// drop runs on a worker, while the destination is still and the task waits.
func (o *task) drop(ctx context.Context) error {
	// Do not wait for an operator's command, which may itself be waiting for this task to stop.
	if !o.Operating.TryAcquire(1) {
		return nil
	}
	defer o.Operating.Release(1)
	snapshot, err := o.Snapshot(ctx)
	if err != nil {
		return err
	}

	before, messages := o.count()
	excess := o.measure()
	excess.NoneExpired = before.count == 0 || before == o.noneExpired
	short := o.limit.Overflow.Short()
	if short {
		excess.Count = messages / shortShare
	}
	dropped := operate.Dropped{NoneExpired: excess.NoneExpired}
	if short || excess.Pending+excess.Dead > excess.Limit {
		dropped, err = o.Operator.DropOldest(ctx, snapshot, excess)
	}
	o.measure()
	if err != nil {
		return err
	}

	o.noneExpired = letters{}
	if dropped.NoneExpired {
		o.noneExpired, _ = o.count()
	}
	var spared uint64
	if kept := excess.Pending + excess.Dead - min(excess.Pending+excess.Dead, dropped.Bytes); !dropped.More {
		spared = kept - min(kept, excess.Limit)
	}
	o.limit.Overflow.Dropped(spared, short)
	o.last = dropped
	o.droppedAt = time.Now()
	o.log(dropped)
	return nil
}

// measure returns the present size of the backlog. The size of a fleet's backlog is cached, so measure renews that.
func (o *task) measure() operate.Excess {
	if o.dest.Spec.Sites != nil {
		o.dest.Node.Roster.Fleet(o.dest.Name).Measure()
	}
	excess := operate.Excess{Destination: o.dest.Name, Limit: o.limit.MaxBytes, Slack: o.limit.Slack()}
	excess.Pending, excess.Dead = o.limit.PayloadBytes()
	return excess
}

// count returns the destination's dead letters, and the number of all its messages, whether pending or dead.
func (o *task) count() (dead letters, messages uint64) {
	node := o.dest.Node
	queued, _ := o.dest.Queue.Queued()
	if o.dest.Spec.Sites != nil {
		queued, _ = node.Roster.Fleet(o.dest.Name).Queued()
	}
	messages = queued.Count
	for _, name := range node.Dir.Parked.Destinations() {
		if routing.Owner(name) == o.dest.Name {
			summary := node.Dir.Parked.Summary(name)
			dead.count += summary.Count[parked.Dead]
			dead.bytes += summary.DeadBytes
			messages += summary.Pending()
		}
	}
	return dead, messages + dead.count
}

func (o *task) log(dropped operate.Dropped) {
	if dropped.Count > 0 && time.Since(o.loggedAt) >= logEvery {
		o.loggedAt = time.Now()
		o.dest.Log.Warn("destination is full, and drops its oldest messages", "see", "relay status")
	}
}
