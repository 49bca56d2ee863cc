package forward

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// This file has what a site's ledger does with records of a shared route that are kept for longer than their delivery,
// as the values of `keep: state` are. Only the goroutine that moves the queue's cursor may call PassSuperseded or
// Offer.

// PassSuperseded takes some queued records of the shared route out of the queue, as superseded. tally is their count
// and bytes, and sources identifies them at the relays that sent them here. The ledger that owns the shared route stays
// responsible for their receipts.
func (l *Ledger) PassSuperseded(runs envelope.Runs, tally journal.Tally, sources routing.Sources) {
	l.reporter.Delivered(sources) // As in PassUnwanted, this settles nothing.
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, run := range runs {
		l.noteEnd(run, envelope.Superseded)
		l.changed = true
	}
	l.queue.PassRuns(runs, tally)
}

// AddEnded adds to a bitmap the positions of the records that were superseded or discarded, and are not freed yet.
func (l *Ledger) AddEnded(to *positions.Bitmap) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ends.AddTo(to)
}

// ForgetUnwanted deletes what PassUnwanted has noted about those of some records that the saved cursor has passed. They
// then look delivered. settled returns the records, and is called only if anything is noted.
func (l *Ledger) ForgetUnwanted(settled func() *positions.Bitmap) {
	known := l.Unwanted()
	known.RemoveRun(envelope.Run{First: l.queue.SavedPosition(), End: envelope.MaxPosition})
	if known.Empty() {
		return
	}
	known.KeepOnly(settled(), 0)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unwanted.RemoveAll(known)
	l.changed = l.changed || !known.Empty()
}

// Offer queues some records of the shared route that are neither queued, skipped nor forwarded. They may lie before the
// queue's beginning. tally is their count and bytes. The records in unwanted are noted as by PassUnwanted.
//
// The cursor moves back, so the caller must already have started a new lane. It must call Save and sync the journal
// before it sends anything.
func (l *Ledger) Offer(runs envelope.Runs, tally journal.Tally, unwanted *positions.Bitmap) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unwanted.AddAll(unwanted)
	for _, run := range runs {
		l.unwanted.RemoveRun(run)
		l.ends.Set(run, envelope.Unsaid)
	}
	l.queue.Reopen(runs, tally)
	l.resends++
	l.changed = true
}
