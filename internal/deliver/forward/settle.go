package forward

import (
	"context"
	"iter"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/receipts"
)

// Query returns a request for the receipts of the records that are unsettled at one receiver and lane, starting at the
// position from. One query covers at most receipts.MaxDigestRuns ranges of positions. more is true if the query reached
// that limit, so that another query may be needed. The query is empty if no such record is left.
func (l *Ledger) Query(h ordered.ReceiverLane, from uint64) (query envelope.Query, more bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var digest positions.Digest
	runs := 0
	for run, state := range positions.Spans(envelope.Run{First: from, End: envelope.MaxPosition}, l.unsettled[h]) {
		if runs == 0 {
			query = envelope.Query{Receiver: h.Receiver, Lane: h.Lane, Run: run}
		}
		digest.Add(run, state)
		query.End = run.End
		runs++
		if runs == receipts.MaxDigestRuns {
			break
		}
	}
	query.Digest = uint64(digest)
	return query, runs == receipts.MaxDigestRuns
}

// ApplyReceipt updates the states of forwarded records from a receiver's receipt, and reports whether any state
// changed. It changes only the records that this receiver has acknowledged on the receipt's lane.
func (l *Ledger) ApplyReceipt(ctx context.Context, receiver string, receipt *envelope.Receipt) (bool, error) {
	l.settling.Lock()
	defer l.settling.Unlock()
	news := &positions.Map{}
	l.mu.Lock()
	states := l.unsettled[ordered.ReceiverLane{Receiver: receiver, Lane: receipt.Lane}]
	for within, state := range receipt.All {
		for _, run := range states.Changes(within, state) {
			news.Set(run, state)
		}
	}
	l.mu.Unlock()
	return !news.Empty(), l.update(ctx, news)
}

// Settle gives some forwarded records a final state, such as discarded, without waiting for a receipt. An operator's
// discard uses it, for example. The receiver is not told, and may still deliver the records.
func (l *Ledger) Settle(ctx context.Context, records *positions.Bitmap, end envelope.State) error {
	l.settling.Lock()
	defer l.settling.Unlock()
	return l.update(ctx, positions.MapOf(records, end))
}

// update gives forwarded records the given new states. It first records those states for the relays that sent the
// records to this node. That step reads the records, so it must happen before they are settled and can be freed. The
// caller holds l.settling.
func (l *Ledger) update(ctx context.Context, news *positions.Map) error {
	if err := l.reporter.PassOn(news, l.sinkTo(), l.entries(ctx)); err != nil {
		return err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	var settled envelope.Runs
	for within, state := range positions.Spans(positions.Everywhere, news) {
		for _, states := range l.unsettled {
			for _, run := range states.Changes(within, state) {
				l.changed = true
				if state.Settled() {
					states.Set(run, envelope.Unsaid)
					l.noteEnd(run, state)
					settled = settled.Add(run.First, run.End)
				} else {
					states.Set(run, state)
				}
				if state == envelope.Lost {
					l.lost.AddRun(run)
				}
			}
		}
	}
	// Ask storage to keep the settled records for the time storage.retain. This applies only to records on the queue's
	// own route. Most sites get only broadcasts, and so have no such record.
	if name := l.queue.Name(); l.dir.Messages.Head().Totals.Of(name).Count > 0 {
		l.dir.Retain(name, settled)
	}
	return nil
}

// noteEnd updates the ledger's counts and sets for some forwarded records that have just been settled, given their
// final state. The caller holds l.mu.
func (l *Ledger) noteEnd(run envelope.Run, end envelope.State) {
	l.lost.RemoveRun(run)
	l.outdated.RemoveRun(run)
	if end == envelope.Delivered {
		l.totals.Delivered += run.Len()
		return
	}
	l.ends.Set(run, end)
	if end == envelope.Superseded {
		l.totals.Superseded += run.Len()
	}
}

func (l *Ledger) entries(ctx context.Context) receipts.ReadEntries {
	return func(wanted *positions.Bitmap) iter.Seq2[*journal.Entry, error] {
		return l.queue.Routes().Skim(ctx, wanted)
	}
}
