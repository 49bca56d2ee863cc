package audit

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

// followDuplicates gives each unsettled duplicate the state of its first copy, at whichever destination has that.
func (a *Auditor) followDuplicates(ctx context.Context, backlogs []Backlog) error {
	find := func(claims *positions.Bitmap) (*positions.Map, error) {
		return a.findFirstCopies(ctx, backlogs, claims)
	}
	for _, sink := range a.dir.Receipts.SinksWithDuplicates() {
		// A duplicate cannot be settled before its own sink has come to the first copy. So nothing is read for
		// the duplicates at a stalled sink, however many they are.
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

// firstCopies is a search for the messages that made some claims in dedupe.
type firstCopies struct {
	claims *positions.Bitmap
	states *positions.Map // by claim: the highest state that the message has at any destination
}

func (f *firstCopies) found(claim uint64, state envelope.State) {
	if f.claims.Has(claim) {
		f.states.Raise(envelope.Run{First: claim, End: claim + 1}, state)
	}
}

// findFirstCopies is a receipts.Finder. It looks in the journal first and in the parked store second, so it misses
// no record that is being parked.
func (a *Auditor) findFirstCopies(
	ctx context.Context, backlogs []Backlog, claims *positions.Bitmap,
) (*positions.Map, error) {
	f := &firstCopies{claims: claims, states: &positions.Map{}}
	forwards := map[string]bool{} // by queue
	for _, b := range backlogs {
		q := b.Ledger.Queue()
		forwards[q.Name()] = !b.Sink
		if q.Routes().Shared != "" { // A site's messages have not been through dedupe.
			continue
		}
		from := b.Ledger.FirstUnsettled()
		var verdicts *deduper.Verdicts
		if b.Sink {
			verdicts = a.deduper.Verdicts(q.Name())
		}
		view := b.Ledger.Snapshot(verdicts)
		if b.Sink {
			if err := f.findInPlace(ctx, q.Routes(), view); err != nil {
				return nil, err
			}
		}
		if err := f.findRequeued(ctx, a.dir.Messages, b, view, from); err != nil {
			return nil, err
		}
	}

	for m, err := range a.dir.Parked.Scan(ctx, parked.Cursor{}, nil) {
		if err != nil {
			return nil, err
		}
		if claim := claimOf(&m.Lineage, forwards[m.Destination]); claim != routing.Nowhere {
			f.found(claim.Position(), queue.ReceiptState(&m))
		}
	}
	return f.states, nil
}

// claimOf returns the position of a message's claim, or Nowhere. forwards is true if the message is at a link or a
// site. Dedupe claims nothing for those, so such a message has a claim only if it has moved there from a sink.
func claimOf(l *routing.Lineage, forwards bool) routing.Location {
	if forwards {
		return l.Claim
	}
	return l.PossibleClaim()
}

// findInPlace finds the first copies that are still queued where they made their claims.
func (f *firstCopies) findInPlace(ctx context.Context, routes *queue.Routes, view *forward.View) error {
	ahead := f.claims.Clone()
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

// findRequeued finds the first copies that were parked, and are now unsettled records from a position on.
func (f *firstCopies) findRequeued(
	ctx context.Context, j *journal.Journal, b Backlog, view *forward.View, from uint64,
) error {
	q := b.Ledger.Queue()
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
			claim := claimOf(new(lineages.At(i, false)), !b.Sink)
			if claim == routing.Nowhere || !route.Has(i) || !isUnsettled(view.State(p, meta)) {
				continue
			}
			state := view.Remote(p)
			if !state.Held() {
				state = envelope.Pending
			}
			f.found(claim.Position(), state)
		}
	}
	return nil
}
