package delivery

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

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

// feed is the state of a dispatcher's one task. Since that alone reads and changes the destination's
// backlog, what it reads of a key is never older than what the dispatcher knows.
type feed struct {
	settling  *dispatch.Settlement // until it is committed
	attempts  history.Batch
	sampler   dispatch.Sampler
	writtenAt time.Time // the history
	sweptAt   time.Time
	lookAgain lookAgain

	hurried bool // an operator has asked for a retry of parked messages
	forced  bool // and they are being retried, even if retry is off
}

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
		return w.wait(t, wait)
	}
	return nil
}

// review takes in what an operator's command has done during a halt, and ends the suspension.
func (w *dispatcher) review(t *loop.Task) error {
	refs := slices.Collect(maps.Keys(w.core.Loaded()))
	pending, err := submit(
		w.run.ctx,
		&w.tasks,
		func(ctx context.Context) ([]bool, error) { return w.Dir.Parked.Pending(ctx, refs) },
	).Await(t)
	if err != nil || w.run.halting {
		return err
	}
	removed := map[uint64]bool{}
	for i, ref := range refs {
		removed[ref] = !pending[i]
	}
	w.core.Withdraw(w.queue.Skipped().Reader().Has, removed)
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
	return room && from.Position < w.readable()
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
		limit = rereadEvery
	}
	if next := earliest(w.nextReady(parked.Behind), w.nextReady(parked.Retrying)); !next.IsZero() {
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
	stopping := w.gate.Stopping()
	if open, _ := w.gate.Open(); !stopping && (open && !w.spec.traits().Fetched || now.Sub(w.sweptAt) < rereadEvery) {
		return
	}
	w.sweptAt = now
	if w.core.Sweep(now, stopping) {
		w.gate.RetryNow() // nothing is left to back off for, and later messages get their one send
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
		_ = w.complete(t, func(context.Context) error { // its failure holds nothing up
			w.Dir.AppendSpare(w.Dir.History, attempts.Commit())
			return nil
		})
	}
	if w.settling == nil {
		return nil
	}
	if err := w.commit(t, &w.settling.Change); err != nil {
		return err
	}
	w.core.Settled(w.settling)
	w.settling = nil
	w.lookAgain = lookAgain{}
	return nil
}

func (w *dispatcher) park(t *loop.Task) error {
	p := w.core.NextParking(w.Dir.MoveBytes(), time.Now())
	if p == nil {
		return nil
	}
	if p.Keyed {
		w.queue.Save(journal.Notes{})
		_ = w.complete(t, func(context.Context) error { return w.Dir.Messages.Sync() }) // at worst, a repeat
	}
	if err := w.commit(t, &p.Change); err != nil {
		return err
	}
	w.core.Parked(p)
	w.lookAgain = lookAgain{}
	return nil
}

// steerRetries applies stop_when, or an operator's `retry now`, to the messages that wait on their own timers.
func (w *dispatcher) steerRetries(t *loop.Task) (err error) {
	hurried := w.hurried
	stopping := w.gate.Stopping() && w.queue.Parked().Count[parked.Retrying] > 0
	if !hurried && !stopping {
		return nil
	}
	loaded := w.core.Loaded()
	hold := w.spec.HoldKey
	w.hurried = false
	err = w.do(t, func(ctx context.Context) error {
		if stopping {
			return w.queues.StopRetries(ctx, w.queue, loaded, hold)
		}
		return w.queues.EndTimers(ctx, w.queue, loaded)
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
	s := w.queue.Parked()
	next := s.NextFree
	if state == parked.Retrying {
		next = s.NextRetry
		if !w.gate.Policy().Enabled && !w.forced {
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
	ready, err := submit(w.run.ctx, &w.tasks, func(context.Context) ([]parked.Message, error) {
		return w.Dir.Parked.Ready(
			w.name,
			state,
			parked.Limit{Count: dispatch.ReadCount / 2, Bytes: dispatch.ReadBytes / 2},
			func(ref uint64) bool { return loaded[ref] },
		)
	}).Await(t)
	if err == nil && len(ready) == 0 {
		w.lookAgain[state] = time.Now().Add(lookAgainAfter)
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
	return w.Dir.Parked.Holds(w.name, keys)
}

func (w *dispatcher) itemsFrom(from queue.Cursor) queue.Read {
	r := w.newRead(from)
	r.Form = queue.Items
	r.Bytes = dispatch.ReadBytes
	r.Count = dispatch.ReadCount
	return r
}

func (w *dispatcher) loadQueue(t *loop.Task) error {
	w.queue.CatchUp()
	from, _ := w.core.ReadFrom()
	from = w.queue.Ahead(from)
	w.core.SkipTo(from)
	if !w.queueWaits() {
		return nil
	}
	var b *queue.Batch
	var held []bool
	r := w.itemsFrom(from)
	err := w.do(t, func(ctx context.Context) (err error) {
		b, err = w.queue.Read(ctx, r)
		if err == nil {
			held, err = w.holds(b.Items)
		}
		return err
	})
	if err == nil {
		err = w.commit(t, &b.Park)
	}
	if err == nil {
		w.core.AddBatch(b, held)
		b.Release()
		w.progressed.Notify()
	}
	return err
}

// sample gives the dispatcher some messages from beyond its window, if it asks for them.
func (w *dispatcher) sample(t *loop.Task) error {
	queued, _ := w.queue.Queued()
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
		err = w.do(t, func(ctx context.Context) (err error) {
			items, err = sampler.Sample(ctx, w.queue, r, queued.Count)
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
