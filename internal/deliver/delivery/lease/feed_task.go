package lease

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/store/history"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/loop"
)

// historyEvery is how often delivery attempts are written to the history while messages are being delivered.
const historyEvery = 50 * time.Millisecond

// work stores the results of finished deliveries, and loads more messages into the dispatcher's memory. It starts new
// leases both before and after doing so.
func (f *feed) work(t *loop.Task, startLeases func()) error {
	f.sweep()
	f.core.FreeMemory()
	startLeases()
	if err := f.commitUpdate(t); err != nil {
		return err
	}
	// Parking may fail because the disk is full. Load more messages anyway, because delivering them frees space.
	parkErr := f.park(t)
	err := errors.Join(f.steerRetries(t), f.loadParked(t, parked.Behind), f.loadParked(t, parked.Retrying))
	if err == nil && (parkErr == nil || errors.Is(parkErr, storage.ErrFull)) {
		err = f.loadQueue(t)
	}
	err = errors.Join(cmp.Or(parkErr, err), f.sample(t))
	if t.Context().Err() == nil {
		startLeases()
	}
	return err
}

// idle waits until there may be more work.
func (f *feed) idle(t *loop.Task) error {
	if f.hasWork() || f.hurried {
		return nil
	}
	if wait, idle := f.idleLimit(); idle {
		return f.dest.Tasks.Wait(t, wait)
	}
	return nil
}

// review runs when the task starts again after a stop. It drops from memory the messages that an operator's command
// removed meanwhile, and then allows new leases.
func (f *feed) review(t *loop.Task) error {
	if err := f.dropWithdrawn(t); err != nil || f.dest.Tasks.Halting() {
		return err
	}
	f.suspended = false
	f.draining = false
	f.lookAgain = lookAgain{}
	return nil
}

// dropWithdrawn drops from the dispatcher's memory the messages that an operator discarded, or turned into dead
// letters, while the task was stopped.
func (f *feed) dropWithdrawn(t *loop.Task) error {
	if !f.outdated {
		return nil
	}
	refs := slices.Collect(maps.Keys(f.core.Loaded()))
	job := func(ctx context.Context) ([]bool, error) { return f.dest.Node.Dir.Parked.Pending(ctx, refs) }
	pending, err := driver.Submit(f.dest.Tasks.Context(), f.dest.Tasks, job).Await(t)
	if err != nil {
		return err
	}
	removed := map[uint64]bool{}
	for i, ref := range refs {
		removed[ref] = !pending[i]
	}
	f.core.Withdraw(f.dest.Queue.Skipped().Reader().Has, removed)
	f.outdated = false
	return nil
}

// finish is called when the task stops. It handles the replies that have arrived, and then stores the results of
// deliveries and the history of attempts. If a result cannot be stored, its message is sent again later.
//
// finish first drops from memory the messages that an operator has discarded, because parking such a message would undo
// its discard. They can still be in memory if the task was stopped twice in quick succession, as for two discards.
func (f *feed) finish(t *loop.Task, takeReplies func()) {
	err := f.dropWithdrawn(t)
	takeReplies()
	f.writtenAt = time.Time{}
	for err == nil && f.commitUpdate(t) == nil && f.park(t) == nil && f.core.Unstored() {
		continue
	}
	f.outdated = true
}

// queueWaits reports whether the queue has unread records, and the dispatcher has room in memory for more.
func (f *feed) queueWaits() bool {
	from, room := f.core.ReadFrom()
	return room && from.Position < f.dest.Readable()
}

func (f *feed) hasWork() bool {
	wantsSample, _ := f.core.WantsSample(time.Now())
	return f.core.Unstored() || f.queueWaits() || wantsSample
}

// idleLimit reports whether the task has nothing to do now. If so, limit is the longest time that it may sleep, where
// zero means no limit.
func (f *feed) idleLimit() (limit time.Duration, idle bool) {
	if f.core.Leased() > 0 || !f.attempts.Empty() {
		limit = historyEvery
	} else if !f.core.Empty() {
		limit = driver.RereadEvery
	}
	if next := driver.Earliest(f.nextReady(parked.Behind), f.nextReady(parked.Retrying)); !next.IsZero() {
		wait := time.Until(next)
		if limit == 0 {
			limit = time.Second // wake at least once a second, because the wall clock may jump
		}
		return min(limit, wait), wait > 0
	}
	return limit, true
}

// sweep parks the messages in memory that must no longer be delivered, such as expired messages. A webhook that is
// allowed to send needs no sweep, unless stop_when holds: it finds such messages when it tries to lease them.
func (f *feed) sweep() {
	now := time.Now()
	stopping := f.dest.Gate.Stopping()
	open, _ := f.dest.Gate.Open()
	leasesFindThem := open && !f.dest.Spec.Traits().Fetched
	if !stopping && (leasesFindThem || now.Sub(f.sweptAt) < driver.RereadEvery) {
		return
	}
	f.sweptAt = now
	if f.core.Sweep(now, stopping) {
		// End the backoff: stop_when has parked the failed messages, and each later message must still be tried once.
		f.dest.Gate.RetryNow()
	}
}

// commitUpdate writes the buffered delivery attempts to the history, and commits the changes to parked messages.
func (f *feed) commitUpdate(t *loop.Task) error {
	if f.update == nil {
		f.update = f.core.TakeUpdate()
	}
	due := f.core.Leased() == 0 || f.update != nil || f.core.Unstored() || time.Since(f.writtenAt) >= historyEvery
	if due && !f.attempts.Empty() {
		attempts := f.attempts
		f.attempts = history.Batch{}
		f.writtenAt = time.Now()
		// Delivery continues even if the history cannot be written.
		_ = f.dest.Tasks.Complete(t, func(context.Context) error {
			f.dest.Node.Dir.AppendSpare(f.dest.Node.Dir.History, attempts.Commit())
			return nil
		})
	}
	if f.update == nil {
		return nil
	}
	if err := f.dest.Commit(t, &f.update.Change); err != nil {
		return err
	}
	f.core.Updated(f.update)
	f.update = nil
	f.lookAgain = lookAgain{}
	return nil
}

// park moves some of the records that must leave the queue to the parked store.
func (f *feed) park(t *loop.Task) error {
	p := f.core.NextParking(f.dest.Node.Dir.MoveBytes(), time.Now())
	if p == nil {
		return nil
	}
	if p.Keyed {
		f.dest.Queue.Save(journal.Notes{})
		sync := func(context.Context) error { return f.dest.Node.Dir.Messages.Sync() }
		// Ignore a failed sync of the queue's progress. At worst, a crash then causes a message to be delivered twice.
		_ = f.dest.Tasks.Complete(t, sync)
	}
	if err := f.dest.Commit(t, &p.Change); err != nil {
		return err
	}
	f.core.Parked(p)
	f.lookAgain = lookAgain{}
	return nil
}

// steerRetries acts on the parked messages that wait for a retry. If stop_when holds, it stops their retries.
// Otherwise, if an operator has run `retry now`, it ends their timers.
func (f *feed) steerRetries(t *loop.Task) (err error) {
	hurried := f.hurried
	stopping := f.dest.Gate.Stopping() && f.dest.Queue.Parked().Count[parked.Retrying] > 0
	if !hurried && !stopping {
		return nil
	}
	loaded := f.core.Loaded()
	blockKey := f.dest.Spec.HoldKey
	f.hurried = false
	err = f.dest.Tasks.Do(t, func(ctx context.Context) error {
		if stopping {
			return f.dest.Node.Queues.StopRetries(ctx, f.dest.Queue, loaded, blockKey)
		}
		return f.dest.Node.Queues.EndTimers(ctx, f.dest.Queue, loaded)
	})
	if hurried {
		f.forced = true
		f.hurried = f.hurried || err != nil
		f.lookAgain = lookAgain{}
	}
	return err
}
