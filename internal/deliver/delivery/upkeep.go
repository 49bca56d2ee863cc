package delivery

import (
	"context"
	"errors"
	"time"

	"github.com/relay/relay/internal/deliver/audit"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/loop"
)

// saveEvery is how much progress a crash forgets, at the cost of repeats.
const saveEvery = 20 * time.Millisecond

// save writes cursors soon after they move.
func (e *Engine) save(t *loop.Task) {
	for failed := false; ; {
		if !e.destinations.save() && !failed {
			if e.Progressed.Wait(t, 0) != nil {
				return
			}
			continue
		}
		pause := saveEvery
		failed = e.Chore(
			t,
			func(context.Context) error { return e.Dir.Messages.Append(journal.Commit{Lazy: true}) },
		) != nil
		if failed {
			pause = driver.TroubleRetry
		}
		if t.Sleep(pause) != nil {
			return
		}
	}
}

// tidy gives back space. Storage reports a failed write, and this runs again.
func (e *Engine) tidy(t *loop.Task) {
	for {
		_ = e.Chore(t, func(ctx context.Context) error {
			e.Dedupe.Expire()
			e.Deduper.Expire()
			return errors.Join(e.Ledgers.Tidy(ctx), e.Roster.Purge())
		})
		if t.Sleep(e.TidyEvery) != nil {
			return
		}
	}
}

func (e *Engine) compact(t *loop.Task) {
	for t.Sleep(e.TidyEvery) == nil {
		_ = e.Chore(t, e.Dir.CompactParked)
		for _, d := range e.destinations {
			e.freeKeys(t, d)
		}
	}
}

// freeKeys has a destination's dead letters let go of their keys, once, if it no longer holds keys.
func (e *Engine) freeKeys(t *loop.Task, d *destination) {
	spec := d.Spec
	s := d.Queue.Parked()
	if spec.HoldKey || d.keysFreed == spec || s.Count[parked.Dead] == 0 || s.Count[parked.Behind] == 0 {
		return
	}
	freed := false
	_ = e.Chore(t, func(ctx context.Context) error {
		if e.operating.TryAcquire(1) { // or else next time
			defer e.operating.Release(1)
			freed = e.Queues.FreeKeys(ctx, d.Queue) == nil
		}
		return nil
	})
	if t.Context().Err() == nil && freed {
		d.keysFreed = spec
		d.Tasks.Wake.Notify()
	}
}

// audit keeps up the receipts that no delivery reports. That may read a whole backlog, so it rests for longer the
// longer it took.
func (e *Engine) audit(t *loop.Task) {
	for pause := e.TidyEvery; t.Sleep(pause) == nil; {
		began := time.Now()
		var backlogs []audit.Backlog
		for _, d := range e.destinations {
			backlogs = append(backlogs, audit.Backlog{Ledger: d.Ledger, Sink: !d.Spec.Traits().Forwards})
			if d.Spec.Sites == nil {
				continue
			}
			for _, site := range e.Roster.Fleet(d.Name).Sites() {
				backlogs = append(backlogs, audit.Backlog{Ledger: site.Ledger()})
			}
		}
		err := e.Chore(t, func(ctx context.Context) error { return e.auditor.Run(ctx, backlogs) })
		pause = max(e.TidyEvery, 20*time.Since(began))
		if err != nil {
			pause = max(pause, time.Minute)
		}
	}
}
