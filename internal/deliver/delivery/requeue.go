package delivery

import (
	"context"
	"time"

	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/loop"
)

// requeueDue moves parked messages back to the queue once their delay or retry timer has ended. If no message is due,
// it waits.
func (d *destination) requeueDue(t *loop.Task) error {
	// A webhook or an inbox retries its parked messages directly, with no requeue. Any other destination must requeue
	// such messages. It can have some if it was a webhook or an inbox before a config reload.
	retries := !d.Spec.Leases()
	s := d.Queue.Parked()
	next := s.NextRipe
	if retries {
		next = driver.Earliest(next, s.NextRetry, s.NextFree)
	}
	if next.IsZero() {
		return d.Tasks.Wait(t, 0)
	}
	if wait := time.Until(next); wait > 0 {
		return d.Tasks.Wait(t, min(wait, time.Second)) // wait at most a second, because the wall clock may jump
	}

	due, err := driver.Submit(d.Tasks.Context(), d.Tasks, func(ctx context.Context) (queue.Due, error) {
		return d.Node.Queues.RequeueDue(ctx, d.Queue, retries)
	}).Await(t)
	if err != nil {
		return err
	}
	if due.DedupeErr != nil && d.RecheckErr == nil {
		d.Log.Warn("dedupe is failing, so copies of other nodes' claims wait", "error", due.DedupeErr)
	}
	d.RecheckErr = due.DedupeErr
	if due.Found == 0 {
		d.Tasks.Rest(t, driver.LookAgainAfter)
	}
	d.Node.Progressed.Notify()
	return nil
}
