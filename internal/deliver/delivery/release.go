package delivery

import (
	"context"
	"time"

	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/loop"
)

// release requeues the parked messages whose time has come.
func (o *outlet) release(t *loop.Task) error {
	// Only a leaser retries from the parked store, but this may have been one until a reload.
	retries := !o.spec.leases()
	s := o.queue.Parked()
	next := s.NextRipe
	if retries {
		next = earliest(next, s.NextRetry, s.NextFree)
	}
	if next.IsZero() {
		return o.wait(t, 0)
	}
	if wait := time.Until(next); wait > 0 {
		return o.wait(t, min(wait, time.Second)) // the wall clock may jump
	}

	released, err := submit(o.run.ctx, &o.tasks, func(ctx context.Context) (queue.Released, error) {
		return o.queues.Release(ctx, o.queue, retries)
	}).Await(t)
	if err != nil {
		return err
	}
	if released.DedupeErr != nil && o.recheckErr == nil {
		o.log.Warn("dedupe is failing, so copies of other nodes' claims wait", "error", released.DedupeErr)
	}
	o.recheckErr = released.DedupeErr
	if released.Found == 0 {
		o.rest(t, lookAgainAfter)
	}
	o.progressed.Notify()
	return nil
}

// lookAgainAfter is how long to wait when parked messages turn out not to be due.
const lookAgainAfter = 50 * time.Millisecond

// earliest returns the earliest of the times that are not zero, or zero.
func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if first.IsZero() || (!t.IsZero() && t.Before(first)) {
			first = t
		}
	}
	return first
}
