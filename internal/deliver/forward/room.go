package forward

import (
	"context"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/storage"
)

// A ledger is a storage.Backlog: it says which records its destination still needs.
var _ storage.Backlog = (*Ledger)(nil)

// SavedPosition returns the saved cursor. Before it, the ledger needs only the records that are queued to be sent
// again, and the copies of forwarded records. It implements storage.Backlog.
func (l *Ledger) SavedPosition() uint64 { return l.queue.SavedPosition() }

// Queued counts the queued records (all), and the queued records that have a delay and are not parked yet (delayed). It
// implements storage.Backlog.
func (l *Ledger) Queued() (all, delayed journal.Tally) { return l.queue.Queued() }

// Unneeded returns the positions of the records that were parked or discarded, or that the receiver did not ask for. It
// implements storage.Backlog.
func (l *Ledger) Unneeded() *positions.Bitmap {
	unneeded := l.queue.Skipped().Load()
	l.mu.Lock()
	defer l.mu.Unlock()
	unneeded.AddAll(l.unwanted)
	if l.queue.Routes().Shared != "" { // See PassSuperseded.
		l.ends.AddTo(unneeded)
	}
	return unneeded
}

// Kept returns the positions before the saved cursor that are still needed: the records that are queued to be sent
// again, and the copies of forwarded records. It implements storage.Backlog.
func (l *Ledger) Kept() (queued, copies *positions.Bitmap) {
	queued = &positions.Bitmap{}
	copies = &positions.Bitmap{}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue.AddReopened(queued)
	for _, states := range l.unsettled {
		states.AddTo(copies)
	}
	copies.RemoveBefore(l.totals.DroppedTo)
	return queued, copies
}

// DropCopies gives up this node's copies of the forwarded records before a position, so that storage can free them. The
// records stay unsettled. It implements storage.Backlog.
func (l *Ledger) DropCopies(ctx context.Context, before uint64) error {
	l.settling.Lock()
	defer l.settling.Unlock()
	before = min(before, l.queue.Cursor().Position)

	dropped := &positions.Map{}
	l.mu.Lock()
	for run, state := range positions.Spans(envelope.Run{First: l.totals.DroppedTo, End: before}, l.layers()...) {
		dropped.Set(run, state)
	}
	l.mu.Unlock()
	if err := l.reporter.DropCopies(dropped, l.entries(ctx)); err != nil {
		return err
	}

	l.mu.Lock()
	l.totals.DroppedTo = max(l.totals.DroppedTo, before)
	l.changed = true
	l.mu.Unlock()
	// The save needs no sync here: storage syncs the journal before it frees the records.
	l.Save(journal.Notes{})
	return nil
}

// OneCopy returns how many forwarded records exist only at their receiver, because this node dropped its copies to free
// space.
func (l *Ledger) OneCopy() (n uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for run := range positions.Spans(envelope.Run{End: l.totals.DroppedTo}, l.layers()...) {
		n += run.Len()
	}
	return n
}

// forget deletes what the ledger has noted about some records that have been freed.
func (l *Ledger) forget(f storage.Freed) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ends.Empty() && l.unwanted.Empty() && l.lost.Empty() && l.outdated.Empty() {
		return
	}
	// Keep the positions after the saved cursor of the records that the receiver did not ask for. They tell storage
	// that the queue does not need those records.
	freed := l.unwanted.Clone()
	freed.RemoveRun(envelope.Run{First: l.queue.SavedPosition(), End: envelope.MaxPosition})
	l.ends.AddTo(freed)
	freed.AddAll(l.lost)
	freed.AddAll(l.outdated)
	if f.Kept != nil {
		freed.RemoveAll(f.Kept)
	}
	within := envelope.Run{First: f.From, End: f.To}
	// Keep the notes about unsettled records. A forwarded record stays unsettled even when its copy is freed.
	for run := range positions.Spans(within, l.layers()...) {
		freed.RemoveRun(run)
	}
	cursor := l.queue.Cursor().Position
	for run := range positions.Spans(within, positions.MapOf(freed, envelope.Pending)) {
		if run.End > cursor && l.queue.Routes().Shared != "" {
			l.queue.ForgetRun(run) // Otherwise an absent site's notes would grow with every value that is replaced.
		}
		l.ends.Set(run, envelope.Unsaid)
		l.unwanted.RemoveRun(run)
		l.lost.RemoveRun(run)
		l.outdated.RemoveRun(run)
		l.changed = true
	}
}
