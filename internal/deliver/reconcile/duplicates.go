package reconcile

import (
	"context"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// followDuplicates gives each unsettled duplicate the state of its first copy (the message that made the claim in
// dedupe). The first copy may be at any destination.
func (a *Reconciler) followDuplicates(ctx context.Context, backlogs []Backlog) error {
	find := func(claims *positions.Bitmap) (*positions.Map, error) {
		return a.findFirstCopies(ctx, backlogs, claims)
	}
	for _, sink := range a.dir.Receipts.SinksWithDuplicates() {
		// A duplicate cannot be settled until its sink has reached the first copy. So search only for the first copies
		// before the position that the sink has reached. Then a sink that is stuck causes no reads, even if it has many
		// duplicates.
		before := uint64(envelope.MaxPosition)
		for _, b := range backlogs {
			if q := b.Ledger.Queue(); b.Sink && q.Name() == sink {
				before = q.View(nil).PassedTo()
			}
		}
		if err := a.dir.Receipts.FollowDuplicates(sink, before, find, a.dir.ClaimsInDoubt); err != nil {
			return err
		}
	}
	return nil
}

// firstCopies holds the state of one search for first copies: the messages that made certain claims in dedupe.
type firstCopies struct {
	claims *positions.Bitmap
	states *positions.Map // by claim position: the message's highest envelope.State at any destination
}

func (f *firstCopies) found(claim uint64, state envelope.State) {
	if f.claims.Has(claim) {
		f.states.Raise(envelope.Run{First: claim, End: claim + 1}, state)
	}
}

// findFirstCopies returns the states of the messages that made the claims at the given positions. It searches the
// journal first and the parked store second, so it does not miss a record that is being parked.
func (a *Reconciler) findFirstCopies(
	ctx context.Context, backlogs []Backlog, claims *positions.Bitmap,
) (*positions.Map, error) {
	f := &firstCopies{claims: claims, states: &positions.Map{}}
	for _, b := range backlogs {
		q := b.Ledger.Queue()
		if q.Routes().Shared != "" { // A site's messages have not been through dedupe.
			continue
		}
		from := b.Ledger.FirstUnsettled()
		var verdicts *deduper.Verdicts
		if b.Sink {
			verdicts = a.deduper.Verdicts(q.Name())
		}
		view := b.Ledger.Snapshot(verdicts)
		sinkTo := a.ledgers.SinkTo(q.Name())
		if err := f.findInPlace(ctx, q.Routes(), view, sinkTo); err != nil {
			return nil, err
		}
		if err := f.findRequeued(ctx, a.dir.Messages, q, view, from, sinkTo); err != nil {
			return nil, err
		}
	}

	for m, err := range a.dir.Parked.Scan(ctx, parked.Cursor{}, nil) {
		if err != nil {
			return nil, err
		}
		if claim := m.ClaimAt(a.ledgers.SinkTo(m.Destination)); claim != routing.Nowhere {
			f.found(claim.Position(), queue.ReceiptState(&m))
		}
	}
	return f.states, nil
}

// findInPlace finds the first copies that are still unsettled at the journal positions where they made their claims.
// Such a copy lies before sinkTo, the position up to which its destination was a sink. If its sink has become a link,
// it may have been forwarded.
func (f *firstCopies) findInPlace(ctx context.Context, routes *queue.Routes, view *forward.View, sinkTo uint64) error {
	ahead := f.claims.Clone()
	ahead.RemoveRun(envelope.Run{First: sinkTo, End: envelope.MaxPosition})
	for p := range ahead.Reader().All(view.FirstUndelivered(), min(ahead.End(), view.Queue().Furthest())) {
		if view.State(p, routing.Meta{}) == forward.Forwarded {
			f.found(p, heldState(view, p))
		}
	}

	ahead.RemoveBefore(view.Queue().Position())
	for e, err := range routes.Entries(ctx, ahead) {
		if err != nil {
			return err
		}
		route := routes.Of(e)
		meta := routing.MetaOf(e)
		for p := range ahead.Reader().All(e.Place.Position, e.End().Position) {
			if route.Has(int(p-e.Place.Position)) && view.State(p, meta) == forward.Queued {
				f.found(p, envelope.Pending)
			}
		}
	}
	return nil
}

// findRequeued finds the first copies that were parked, and then written to the journal again as new records. It looks
// only at the unsettled records at or after the position from.
func (f *firstCopies) findRequeued(
	ctx context.Context, j *journal.Journal, q *queue.Queue, view *forward.View, from, sinkTo uint64,
) error {
	for e, err := range j.ScanRoutes(journal.Place{Position: from}, q.RequeuedTo(), routing.Requeues) {
		if err == nil {
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
		route := q.Routes().Of(e)
		meta := routing.MetaOf(e)
		if route == nil || !meta.Has(routing.Requeued) {
			continue
		}
		lineages := routing.LineagesOf(e)
		for i := range e.Count {
			p := e.Place.Position + uint64(i)
			claim := new(lineages.At(i, false)).ClaimAt(sinkTo)
			if claim == routing.Nowhere || !route.Has(i) || !isUnsettled(view.State(p, meta)) {
				continue
			}
			f.found(claim.Position(), heldState(view, p))
		}
	}
	return nil
}

// heldState returns the state of an unsettled record: its state at the relay that has it, or else Pending.
func heldState(view *forward.View, position uint64) envelope.State {
	if state := view.Remote(position); state.Held() {
		return state
	}
	return envelope.Pending
}
