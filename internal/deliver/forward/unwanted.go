package forward

import (
	"context"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
)

// PassUnwanted takes some queued records out of the queue, because the receiver does not ask for their topics. tally is
// their count and bytes, and sources identifies them at the relays that sent them here. The records must be on a shared
// route, as broadcasts to sites are. The ledger that owns that route stays responsible for their receipts.
func (l *Ledger) PassUnwanted(runs envelope.Runs, tally journal.Tally, sources routing.Sources) {
	// Stop tracking the receipts of these records for this queue. That settles nothing, because the ledger that owns
	// the shared route still tracks them.
	l.reporter.Delivered(sources)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, run := range runs {
		l.unwanted.AddRun(run)
	}
	l.queue.PassRuns(runs, tally)
}

// Drop stops waiting for the receipts of some forwarded records, and saves the ledger. It ignores a position that is
// not forwarded. The records count as neither delivered nor discarded, and are never sent again. Their receiver is not
// told, and may still deliver them. report must give the records' messages the state envelope.Lost.
func (l *Ledger) Drop(records *positions.Bitmap, report *receipts.Report) error {
	l.settling.Lock()
	defer l.settling.Unlock()
	return l.reporter.Commit(report, func() {}, func() error {
		l.drop(records)
		l.Save(journal.Notes{})
		return nil
	})
}

func (l *Ledger) drop(records *positions.Bitmap) {
	l.mu.Lock()
	defer l.mu.Unlock()
	dropped := &positions.Bitmap{}
	for _, states := range l.unsettled {
		states.AddTo(dropped)
	}
	dropped.KeepOnly(records, 0)
	for run := range positions.Spans(positions.Everywhere, positions.MapOf(dropped, envelope.Lost)) {
		l.remove(run)
	}
	l.lost.RemoveAll(dropped)
	l.outdated.RemoveAll(dropped)
	dropped.RemoveBefore(l.dir.Messages.First()) // Nothing is noted about a record whose file is gone.
	l.unwanted.AddAll(dropped)
}

// Unwanted returns the positions of the records that left the queue with no result, and are not freed yet. Either the
// receiver did not ask for their topics, or this node dropped them.
func (l *Ledger) Unwanted() *positions.Bitmap {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unwanted.Clone()
}

// Reject turns some forwarded records into dead letters, because no receiver will take them. The dead letters get the
// given state and reason. Reject stops at the first error.
func (l *Ledger) Reject(ctx context.Context, records *positions.Bitmap, as parked.Message) error {
	routes := l.queue.Routes()
	skipped := l.queue.Skipped().Load()
	gone := records.Clone()
	var change queue.Change
	var rejected []uint64
	commit := func() error {
		if err := l.queue.Commit(ctx, &change); err != nil {
			return err
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, p := range rejected {
			run := envelope.Run{First: p, End: p + 1}
			l.remove(run)
			gone.RemoveRun(run)
		}
		change = queue.Change{}
		rejected = nil
		return nil
	}

	var unpacker envelope.Unpacker
	for e, err := range routes.Entries(ctx, records) {
		if err != nil {
			return err
		}
		envelopes, err := unpacker.Unpack(e.Body)
		if err != nil {
			return err
		}
		route := routes.Of(e)
		lineages := routing.LineagesOf(e)
		for i := range envelopes {
			p := e.Place.Position + uint64(i)
			if !records.Has(p) || !route.Has(i) {
				continue
			}
			// Park the record only once: an earlier call may have parked it, and crashed before Save.
			if !skipped.Has(p) {
				change.Park(p, &envelopes[i], lineages.At(i, false), as)
			}
			rejected = append(rejected, p)
			if change.Bytes() < l.dir.MoveBytes() {
				continue
			}
			if err := commit(); err != nil {
				return err
			}
		}
	}
	if err := commit(); err != nil {
		return err
	}

	// The remaining records were not found in the journal, because they were dropped or damaged. The relays that sent
	// them to this node must send them again.
	missing := positions.MapOf(gone, envelope.NotHeld)
	l.reporter.Gone(missing, l.sinkTo())
	l.mu.Lock()
	defer l.mu.Unlock()
	for run := range positions.Spans(positions.Everywhere, missing) {
		l.remove(run)
	}
	return nil
}
