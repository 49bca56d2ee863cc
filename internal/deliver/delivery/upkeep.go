package delivery

import (
	"context"
	"errors"
	"time"

	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/reconcile"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/loop"
)

// saveEvery is how often the cursors (each destination's position in the journal) are written while they move. After a
// crash, the messages that were sent since the last write are sent again.
const saveEvery = 20 * time.Millisecond

// save is the task that writes each destination's cursor, its position in the journal, soon after the cursor moves.
// It also announces that progress to the producers that wait for receipts.
func (e *Engine) save(t *loop.Task) {
	for failed := false; ; {
		e.receipts.Progressed()
		if !e.destinations.save() && !failed {
			if e.node.Progressed.Wait(t, 0) != nil {
				return
			}
			continue
		}
		pause := saveEvery
		err := e.node.Chore(t, func(context.Context) error {
			return e.node.Dir.Messages.Append(journal.Commit{Lazy: true})
		})
		failed = err != nil
		if failed {
			pause = driver.TroubleRetry
		}
		if t.Sleep(pause) != nil {
			return
		}
	}
}

// tidy is the task that periodically frees the space of expired claims and of other data that is no longer needed. It
// ignores errors: storage itself reports a failed write, and tidy tries again after TidyEvery.
func (e *Engine) tidy(t *loop.Task) {
	for {
		_ = e.node.Chore(t, func(ctx context.Context) error {
			e.node.Dedupe.Expire()
			e.node.Deduper.Expire()
			return errors.Join(e.node.Ledgers.Tidy(ctx, e.node.Roster.Freed), e.node.Roster.Purge())
		})
		if t.Sleep(e.node.TidyEvery) != nil {
			return
		}
	}
}

// compact is the task that periodically frees the disk space of messages that have left the parked store. It also stops
// dead letters from blocking their keys, at each destination whose settings no longer ask for that.
func (e *Engine) compact(t *loop.Task) {
	for t.Sleep(e.node.TidyEvery) == nil {
		_ = e.node.Chore(t, e.node.Dir.CompactParked)
		for _, d := range e.destinations {
			e.freeKeys(t, d)
		}
	}
}

// freeKeys stops a destination's dead letters from blocking later messages with the same key, if the setting
// Spec.HoldKey is now off. It does this once for each version of the destination's settings.
func (e *Engine) freeKeys(t *loop.Task, d *destination) {
	spec := d.Spec
	s := d.Queue.Parked()
	if spec.HoldKey || d.keysFreed == spec || s.Count[parked.Dead] == 0 || s.Count[parked.Behind] == 0 {
		return
	}
	freed := false
	_ = e.node.Chore(t, func(ctx context.Context) error {
		// Do not wait for an operator's command that is running. A periodic task tries again later.
		if e.operating.TryAcquire(1) {
			defer e.operating.Release(1)
			freed = e.node.Queues.FreeKeys(ctx, d.Queue) == nil
		}
		return nil
	})
	if t.Context().Err() == nil && freed {
		d.keysFreed = spec
		d.Tasks.Wake.Notify()
	}
}

// reconcile is the task that searches the backlogs for receipts that no delivery produces, such as the receipts of
// duplicates (see package reconcile). A search may read a whole backlog, so the task then pauses for at least 20 times
// as long as the search took.
func (e *Engine) reconcile(t *loop.Task) {
	var quiet driver.Quiet[storage.Version]
	for pause := e.node.TidyEvery; t.Sleep(pause) == nil; {
		if quiet.At(e.node.Dir.Version()) && len(e.node.Dir.Receipts.SinksWithDuplicates()) == 0 {
			pause = e.node.TidyEvery
			continue
		}
		began := time.Now()
		var backlogs []reconcile.Backlog
		for _, d := range e.destinations {
			backlogs = append(backlogs, reconcile.Backlog{Ledger: d.Ledger, Sink: !d.Spec.Traits().Forwards})
			if d.Spec.Sites == nil {
				continue
			}
			for _, site := range e.node.Roster.Fleet(d.Name).Sites() {
				backlogs = append(backlogs, reconcile.Backlog{Ledger: site.Ledger()})
			}
		}
		err := e.node.Chore(t, func(ctx context.Context) error { return e.reconciler.Run(ctx, backlogs) })
		pause = max(e.node.TidyEvery, 20*time.Since(began))
		if err != nil {
			pause = max(pause, time.Minute)
			quiet.Reset()
		}
	}
}
