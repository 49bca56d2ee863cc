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

// historyEvery is how often attempts are written while calls are under way.
const historyEvery = 50 * time.Millisecond

// work stores outcomes and fills the window. Before and after, it calls startLeases.
func (f *feed) work(t *loop.Task, startLeases func()) error {
	f.sweep()
	f.core.FreeMemory()
	startLeases()
	if err := f.commitUpdate(t); err != nil {
		return err
	}
	// Parking may have to wait for room. What follows makes room, so it goes on.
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

// review takes in what an operator's command has done during a halt, and ends the suspension.
func (f *feed) review(t *loop.Task) error {
	if err := f.dropWithdrawn(t); err != nil || f.dest.Tasks.Halting() {
		return err
	}
	f.suspended = false
	f.draining = false
	f.lookAgain = lookAgain{}
	return nil
}

// dropWithdrawn takes out of the window the messages that an operator has withdrawn since the last run.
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

// finish ends a run. It calls takeReplies, and stores the outcomes so far and the history. What cannot be stored
// is sent again.
//
// A run may be halted before its review, as when one discard follows another. Its window then still has the
// withdrawn messages, and parking one of them would bring it back.
func (f *feed) finish(t *loop.Task, takeReplies func()) {
	err := f.dropWithdrawn(t)
	takeReplies()
	f.writtenAt = time.Time{}
	for err == nil && f.commitUpdate(t) == nil && f.park(t) == nil && f.core.Unstored() {
		continue
	}
	f.outdated = true
}

// queueWaits reports whether the queue has more to read, and the window has room for it.
func (f *feed) queueWaits() bool {
	from, room := f.core.ReadFrom()
	return room && from.Position < f.dest.Readable()
}

func (f *feed) hasWork() bool {
	wantsSample, _ := f.core.WantsSample(time.Now())
	return f.core.Unstored() || f.queueWaits() || wantsSample
}

// idleLimit reports whether the task has nothing to do now, and for how long at most; zero is no limit.
func (f *feed) idleLimit() (limit time.Duration, idle bool) {
	if f.core.Leased() > 0 || !f.attempts.Empty() {
		limit = historyEvery
	} else if !f.core.Empty() {
		limit = driver.RereadEvery
	}
	if next := driver.Earliest(f.nextReady(parked.Behind), f.nextReady(parked.Retrying)); !next.IsZero() {
		wait := time.Until(next)
		if limit == 0 {
			limit = time.Second // the wall clock may jump
		}
		return min(limit, wait), wait > 0
	}
	return limit, true
}

// sweep parks the waiting messages that must not be called. While a webhook's gate is open, a lease finds them.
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
		f.dest.Gate.RetryNow() // nothing is left to back off for, and later messages get their one send
	}
}

// commitUpdate writes the history, and commits the changes to parked messages.
func (f *feed) commitUpdate(t *loop.Task) error {
	if f.update == nil {
		f.update = f.core.TakeUpdate()
	}
	due := f.core.Leased() == 0 || f.update != nil || f.core.Unstored() || time.Since(f.writtenAt) >= historyEvery
	if due && !f.attempts.Empty() {
		attempts := f.attempts
		f.attempts = history.Batch{}
		f.writtenAt = time.Now()
		_ = f.dest.Tasks.Complete(t, func(context.Context) error { // a failure to write the history stops nothing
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
		_ = f.dest.Tasks.Complete(t, sync) // at worst, a repeat
	}
	if err := f.dest.Commit(t, &p.Change); err != nil {
		return err
	}
	f.core.Parked(p)
	f.lookAgain = lookAgain{}
	return nil
}

// steerRetries applies stop_when, or an operator's `retry now`, to the messages that wait on their own timers.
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
