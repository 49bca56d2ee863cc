package lease

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/dispatch"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/history"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/loop"
)

// historyEvery is how often attempts are written while calls are under way.
const historyEvery = 50 * time.Millisecond

// lookAgain is when to look again, by state, for parked messages that were not ready.
type lookAgain [parked.Dead]time.Time

// work stores outcomes and fills the window. Before and after, it has dispatch start leases.
func (w *dispatcher) work(t *loop.Task, dispatch func()) error {
	w.sweep()
	dispatch()
	if err := w.settle(t); err != nil {
		return err
	}
	// Parking may have to wait for room. What follows makes room, so it goes on.
	unparked := w.park(t)
	err := errors.Join(w.steerRetries(t), w.loadParked(t, parked.Behind), w.loadParked(t, parked.Retrying))
	if err == nil && (unparked == nil || errors.Is(unparked, storage.ErrFull)) {
		err = w.loadQueue(t)
	}
	err = errors.Join(cmp.Or(unparked, err), w.sample(t))
	if t.Context().Err() == nil {
		dispatch()
	}
	return err
}

// idle waits until there may be more work.
func (w *dispatcher) idle(t *loop.Task) error {
	if w.hasWork() || w.hurried {
		return nil
	}
	if wait, idle := w.patience(); idle {
		return w.dest.Tasks.Wait(t, wait)
	}
	return nil
}

// review takes in what an operator's command has done during a halt, and ends the suspension.
func (w *dispatcher) review(t *loop.Task) error {
	refs := slices.Collect(maps.Keys(w.core.Loaded()))
	pending, err := driver.Submit(
		w.dest.Tasks.Context(),
		w.dest.Tasks,
		func(ctx context.Context) ([]bool, error) { return w.dest.Node.Dir.Parked.Pending(ctx, refs) },
	).Await(t)
	if err != nil || w.dest.Tasks.Halting() {
		return err
	}
	removed := map[uint64]bool{}
	for i, ref := range refs {
		removed[ref] = !pending[i]
	}
	w.core.Withdraw(w.dest.Queue.Skipped().Reader().Has, removed)
	w.suspended = false
	w.draining = false
	w.lookAgain = lookAgain{}
	return nil
}

// flush stores the outcomes so far, and the history.
func (w *dispatcher) flush(t *loop.Task) {
	w.writtenAt = time.Time{}
	for w.settle(t) == nil && w.park(t) == nil && w.core.Unstored() { // what cannot be stored is sent again
		continue
	}
}

func (w *dispatcher) queueWaits() bool {
	from, room := w.core.ReadFrom()
	return room && from.Position < w.dest.Readable()
}

func (w *dispatcher) hasWork() bool {
	wantsSample, _ := w.core.WantsSample(time.Now())
	return w.core.Unstored() || w.queueWaits() || wantsSample
}

// patience reports whether the task has nothing to do now, and for how long at most; zero is no limit.
func (w *dispatcher) patience() (limit time.Duration, idle bool) {
	if w.core.Leased() > 0 || !w.attempts.Empty() {
		limit = historyEvery
	} else if !w.core.Empty() {
		limit = driver.RereadEvery
	}
	if next := driver.Earliest(w.nextReady(parked.Behind), w.nextReady(parked.Retrying)); !next.IsZero() {
		wait := time.Until(next)
		if limit == 0 {
			limit = time.Second // the wall clock may jump
		}
		return min(limit, wait), wait > 0
	}
	return limit, true
}

// sweep parks the waiting messages that must not be called. While a webhook's gate is open, a lease finds them.
func (w *dispatcher) sweep() {
	now := time.Now()
	stopping := w.dest.Gate.Stopping()
	if open, _ := w.dest.Gate.Open(); !stopping && (open && !w.dest.Spec.Traits().Fetched || now.Sub(w.sweptAt) < driver.RereadEvery) {
		return
	}
	w.sweptAt = now
	if w.core.Sweep(now, stopping) {
		w.dest.Gate.RetryNow() // nothing is left to back off for, and later messages get their one send
	}
}

// settle writes the history, and commits the changes to parked messages.
func (w *dispatcher) settle(t *loop.Task) error {
	if w.settling == nil {
		w.settling = w.core.TakeSettlement()
	}
	if !w.attempts.Empty() &&
		(w.core.Leased() == 0 || w.settling != nil || w.core.Unstored() || time.Since(w.writtenAt) >= historyEvery) {
		attempts := w.attempts
		w.attempts = history.Batch{}
		w.writtenAt = time.Now()
		_ = w.dest.Tasks.Complete(t, func(context.Context) error { // its failure holds nothing up
			w.dest.Node.Dir.AppendSpare(w.dest.Node.Dir.History, attempts.Commit())
			return nil
		})
	}
	if w.settling == nil {
		return nil
	}
	if err := w.dest.Commit(t, &w.settling.Change); err != nil {
		return err
	}
	w.core.Settled(w.settling)
	w.settling = nil
	w.lookAgain = lookAgain{}
	return nil
}

func (w *dispatcher) park(t *loop.Task) error {
	p := w.core.NextParking(w.dest.Node.Dir.MoveBytes(), time.Now())
	if p == nil {
		return nil
	}
	if p.Keyed {
		w.dest.Queue.Save(journal.Notes{})
		_ = w.dest.Tasks.Complete(t, func(context.Context) error { return w.dest.Node.Dir.Messages.Sync() }) // at worst, a repeat
	}
	if err := w.dest.Commit(t, &p.Change); err != nil {
		return err
	}
	w.core.Parked(p)
	w.lookAgain = lookAgain{}
	return nil
}

// steerRetries applies stop_when, or an operator's `retry now`, to the messages that wait on their own timers.
func (w *dispatcher) steerRetries(t *loop.Task) (err error) {
	hurried := w.hurried
	stopping := w.dest.Gate.Stopping() && w.dest.Queue.Parked().Count[parked.Retrying] > 0
	if !hurried && !stopping {
		return nil
	}
	loaded := w.core.Loaded()
	hold := w.dest.Spec.HoldKey
	w.hurried = false
	err = w.dest.Tasks.Do(t, func(ctx context.Context) error {
		if stopping {
			return w.dest.Node.Queues.StopRetries(ctx, w.dest.Queue, loaded, hold)
		}
		return w.dest.Node.Queues.EndTimers(ctx, w.dest.Queue, loaded)
	})
	if hurried {
		w.forced = true
		w.hurried = w.hurried || err != nil
		w.lookAgain = lookAgain{}
	}
	return err
}

// nextReady returns when parked messages in a state should next be loaded, or zero for never.
func (w *dispatcher) nextReady(state parked.State) time.Time {
	s := w.dest.Queue.Parked()
	next := s.NextFree
	if state == parked.Retrying {
		next = s.NextRetry
		if !w.dest.Gate.Policy().Enabled && !w.forced {
			return time.Time{}
		}
	}
	if next.IsZero() || s.Count[state] <= uint64(w.core.LoadedCount(state)) || !w.core.HasRoomFor(state) {
		return time.Time{}
	}
	if next.Before(w.lookAgain[state]) {
		return w.lookAgain[state]
	}
	return next
}

func (w *dispatcher) loadParked(t *loop.Task, state parked.State) error {
	if next := w.nextReady(state); next.IsZero() || time.Until(next) > 0 {
		return nil
	}
	loaded := w.core.Loaded()
	ready, err := driver.Submit(w.dest.Tasks.Context(), w.dest.Tasks, func(context.Context) ([]parked.Message, error) {
		return w.dest.Node.Dir.Parked.Ready(
			w.dest.Name,
			state,
			parked.Limit{Count: dispatch.ReadCount / 2, Bytes: dispatch.ReadBytes / 2},
			func(ref uint64) bool { return loaded[ref] },
		)
	}).Await(t)
	if err == nil && len(ready) == 0 {
		w.lookAgain[state] = time.Now().Add(driver.LookAgainAfter)
		w.forced = w.forced && state != parked.Retrying
	}
	w.core.AddParked(ready)
	return err
}

// holds says for each item whether its key has a parked message.
func (w *dispatcher) holds(items []queue.Item) ([]bool, error) {
	if !slices.ContainsFunc(items, func(item queue.Item) bool { return item.Key != "" }) {
		return make([]bool, len(items)), nil
	}
	keys := make([]parked.Key, len(items))
	for i := range items {
		keys[i] = parked.Key{Origin: items[i].Origin, Key: items[i].Key}
	}
	return w.dest.Node.Dir.Parked.Holds(w.dest.Name, keys)
}

func (w *dispatcher) itemsFrom(from queue.Cursor) queue.Read {
	r := w.dest.NewRead(from)
	r.Form = queue.Items
	r.Bytes = dispatch.ReadBytes
	r.Count = dispatch.ReadCount
	return r
}

func (w *dispatcher) loadQueue(t *loop.Task) error {
	w.dest.Queue.CatchUp()
	from, _ := w.core.ReadFrom()
	from = w.dest.Queue.Ahead(from)
	w.core.SkipTo(from)
	if !w.queueWaits() {
		return nil
	}
	var b *queue.Batch
	var held []bool
	r := w.itemsFrom(from)
	err := w.dest.Tasks.Do(t, func(ctx context.Context) (err error) {
		b, err = w.dest.Queue.Read(ctx, r)
		if err == nil {
			held, err = w.holds(b.Items)
		}
		return err
	})
	if err == nil {
		err = w.dest.Commit(t, &b.Park)
	}
	if err == nil {
		w.core.AddBatch(b, held)
		b.Release()
		w.dest.Node.Progressed.Notify()
	}
	return err
}

// sample gives the dispatcher some messages from beyond its window, if it asks for them.
func (w *dispatcher) sample(t *loop.Task) error {
	queued, _ := w.dest.Queue.Queued()
	w.core.SetBacklog(queued.Count)
	wants, read := w.core.WantsSample(time.Now())
	if !wants {
		return nil
	}
	var items []queue.Item
	var held []bool
	var err error
	began := time.Now()
	from, _ := w.core.ReadFrom()
	if read {
		r := w.itemsFrom(from)
		sampler := &w.sampler
		err = w.dest.Tasks.Do(t, func(ctx context.Context) (err error) {
			items, err = sampler.Sample(ctx, w.dest.Queue, r, queued.Count)
			if err == nil {
				held, err = w.holds(items)
			}
			return err
		})
	}
	if err != nil {
		w.core.AddSample(nil, nil, 0, time.Now())
		return err
	}
	w.core.AddSample(items, held, time.Since(began), time.Now())
	return nil
}
