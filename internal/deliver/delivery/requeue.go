package delivery

import (
	"context"
	"time"

	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/loop"
)

// requeueDue requeues the parked messages whose time has come.
func (d *destination) requeueDue(t *loop.Task) error {
	// Only a webhook or an inbox retries from the parked store, but this may have been one until a reload.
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
		return d.Tasks.Wait(t, min(wait, time.Second)) // the wall clock may jump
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
