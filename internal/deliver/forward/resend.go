package forward

import (
	"context"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// GiveUp marks forwarded records as missing at their receiver, so that they are sent again. It marks the unsettled
// records at or after from, for each receiver and lane for which pick returns true. It returns how many such records
// there are.
func (l *Ledger) GiveUp(pick func(ordered.ReceiverLane) bool, from uint64) (n uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for h, states := range l.unsettled {
		if !pick(h) {
			continue
		}
		var held envelope.Runs
		for run, state := range positions.Spans(envelope.Run{First: from, End: envelope.MaxPosition}, states) {
			n += run.Len()
			if state.Held() {
				held = held.Add(run.First, run.End)
			}
		}
		for _, run := range held {
			states.Set(run, envelope.NotHeld)
			l.changed = true
		}
	}
	return n
}

// GiveUpCopied marks every forwarded record of which this node still has a copy to be sent again. Records whose copies
// were dropped cannot be sent again, so they keep waiting for a receipt.
func (l *Ledger) GiveUpCopied() uint64 {
	l.mu.Lock()
	from := l.totals.DroppedTo
	l.mu.Unlock()
	return l.GiveUp(func(ordered.ReceiverLane) bool { return true }, from)
}

// Missing reports whether any forwarded record must be sent again.
func (l *Ledger) Missing() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.count(envelope.State.Missing) > 0
}

// Resends returns a number that changes whenever the cursor may have moved back to send records again.
func (l *Ledger) Resends() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.resends
}

// Resent counts the results of queueing again the records that a receiver has lost.
type Resent struct {
	Queued uint64 // the records that will be sent again
	// Gone counts the records that cannot be sent again: this node's copy was dropped or damaged, and no earlier relay
	// will resend them.
	Gone uint64
}

// Resend queues again the forwarded records that their receivers no longer have. The records keep their positions in
// the journal, and the cursor moves back to the first of them. The caller must already have started a new lane. It must
// call Save and sync the journal before it sends anything.
func (l *Ledger) Resend(ctx context.Context) (Resent, error) {
	defer l.dir.Pin()()
	l.settling.Lock()
	defer l.settling.Unlock()
	if err := l.supersedeMissing(ctx); err != nil {
		return Resent{}, err
	}
	missing := l.missing()
	found, tally, err := l.find(ctx, missing)
	if err != nil {
		return Resent{}, err
	}

	gone := missing.Clone()
	for _, run := range found {
		gone.Set(run, envelope.Unsaid)
	}
	goneCount := gone.Count(nil)
	// A message whose copy is gone here is not lost if the relay that sent it here will send it again.
	// The relays that sent these messages here will resend some of them.
	goneCount -= min(goneCount, l.reporter.Gone(gone, l.sinkTo()))

	l.mu.Lock()
	defer l.mu.Unlock()
	for run := range positions.Spans(positions.Everywhere, missing) {
		l.remove(run)
	}
	for run := range positions.Spans(positions.Everywhere, gone) {
		l.lost.RemoveRun(run)
		l.outdated.RemoveRun(run)
	}
	l.queue.Reopen(found, tally)
	l.resends++
	return Resent{Queued: tally.Count, Gone: goneCount}, nil
}

// missing returns the states of the forwarded records that their receivers no longer have.
func (l *Ledger) missing() *positions.Map {
	l.mu.Lock()
	defer l.mu.Unlock()
	missing := &positions.Map{}
	for run, state := range positions.Spans(positions.Everywhere, l.layers()...) {
		if state.Missing() {
			missing.Set(run, state)
		}
	}
	return missing
}

// supersedeMissing marks a record as superseded if its receiver no longer has it, and a newer record has the same key.
// Such a record is not sent again. The caller holds l.settling.
func (l *Ledger) supersedeMissing(ctx context.Context) error {
	superseded := &positions.Bitmap{}
	l.missing().AddTo(superseded)
	l.mu.Lock()
	superseded.KeepOnly(l.outdated, 0)
	l.mu.Unlock()
	return l.update(ctx, positions.MapOf(superseded, envelope.Superseded))
}

// find checks which of the given forwarded records the journal still has. It returns their positions, and their count
// and bytes.
func (l *Ledger) find(ctx context.Context, states *positions.Map) (found envelope.Runs, tally journal.Tally, _ error) {
	wanted := &positions.Bitmap{}
	states.AddTo(wanted)
	routes := l.queue.Routes()
	var unpacker envelope.Unpacker
	for e, err := range routes.Entries(ctx, wanted) {
		if err != nil {
			return nil, tally, err
		}
		route := routes.Of(e)
		all := e.Positions()
		if len(route.Mask) == 0 && wanted.Reader().Count(all.First, all.End) == e.Count {
			found = found.Add(all.First, all.End)
			tally = tally.Plus(route.Tally)
			continue
		}
		envelopes, err := unpacker.Unpack(e.Body)
		if err != nil {
			return nil, tally, err
		}
		for p := range wanted.Reader().All(all.First, all.End) {
			if i := int(p - all.First); route.Has(i) {
				found = found.Add(p, p+1)
				tally = tally.Plus(routing.Tally(&envelopes[i]))
			}
		}
	}
	return found, tally, nil
}
