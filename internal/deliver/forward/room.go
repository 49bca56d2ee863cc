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

// SavedPosition implements storage.Backlog.
func (l *Ledger) SavedPosition() uint64 { return l.queue.SavedPosition() }

// Queued implements storage.Backlog.
func (l *Ledger) Queued() (all, delayed journal.Tally) { return l.queue.Queued() }

// Unneeded implements storage.Backlog. It returns the records that are skipped or unwanted.
func (l *Ledger) Unneeded() *positions.Bitmap {
	unneeded := l.queue.Skipped().Load()
	l.mu.Lock()
	defer l.mu.Unlock()
	unneeded.AddAll(l.unwanted)
	return unneeded
}

// Kept implements storage.Backlog.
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

// DropCopies implements storage.Backlog.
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
	l.Save(journal.Notes{}) // Storage syncs this before it frees the records.
	return nil
}

// OneCopy returns how many forwarded records have had their copies here dropped for room.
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
	// An unwanted record after the saved cursor stays noted, since that is how storage knows that it is not needed.
	freed := l.unwanted.Clone()
	freed.RemoveRun(envelope.Run{First: l.queue.SavedPosition(), End: envelope.MaxPosition})
	l.ends.AddTo(freed)
	freed.AddAll(l.lost)
	freed.AddAll(l.outdated)
	if f.Kept != nil {
		freed.RemoveAll(f.Kept)
	}
	within := envelope.Run{First: f.From, End: f.To}
	for run := range positions.Spans(within, l.layers()...) { // A record whose copy was dropped is still unsettled.
		freed.RemoveRun(run)
	}
	for run := range positions.Spans(within, positions.MapOf(freed, envelope.Pending)) {
		l.ends.Set(run, envelope.Unsaid)
		l.unwanted.RemoveRun(run)
		l.lost.RemoveRun(run)
		l.outdated.RemoveRun(run)
		l.changed = true
	}
}
