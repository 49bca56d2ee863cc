package operate

import (
	"context"

	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// OnlyCopies counts the messages that would be lost with the data directory: the pending messages and dead letters for
// which no sender waits for a receipt. A sending relay or a source keeps its own copy until that receipt, so its
// messages do not count. A message counts once, however many destinations or sites it waits for.
//
// OnlyCopies reads the whole backlog. If that fails, or ctx ends first, it returns the count so far with the error.
func (o *Operator) OnlyCopies(ctx context.Context, s *Snapshot) (uint64, error) {
	// A message has the same home (the position at which it was first stored) at every destination.
	var homes positions.Bitmap
	for i := range s.Destinations {
		d := &s.Destinations[i]
		for _, ledger := range o.ledgersOf(d) {
			if err := o.addQueuedOnlyCopies(ctx, &homes, d, ledger); err != nil {
				return homes.Len(), err
			}
		}
		if err := addOnlyValues(ctx, &homes, d); err != nil {
			return homes.Len(), err
		}
	}
	err := o.addParkedOnlyCopies(ctx, &homes)
	return homes.Len(), err
}

// addQueuedOnlyCopies collects the queued messages of which no sender has a copy. It adds to a set the position at
// which each was first stored.
func (o *Operator) addQueuedOnlyCopies(
	ctx context.Context, homes *positions.Bitmap, d *Destination, ledger *forward.Ledger,
) error {
	if queued, _ := ledger.Queue().Queued(); queued.Count == 0 {
		return nil
	}
	var verdicts *deduper.Verdicts
	if !d.Traits.Forwards {
		verdicts = o.deduper.Verdicts(d.Name)
	}
	view := ledger.Snapshot(verdicts)
	routes := ledger.Queue().Routes()
	cursor := journal.Place{Position: view.Queue().Position()}

	for e, err := range routes.Scan(ctx, cursor, o.dir.Messages.Head().Position) {
		if err != nil {
			return err
		}
		route := routes.Of(e)
		if route == nil {
			continue
		}
		meta := routing.MetaOf(e)
		lineages := routing.LineagesOf(e)
		for i := range e.Count {
			if !route.Has(i) || lineages.Source(i).Lane != 0 {
				continue
			}
			if view.State(e.Place.Position+uint64(i), meta) == forward.Queued {
				homes.Add(lineages.Home(i).Position())
			}
		}
	}
	return nil
}

// addParkedOnlyCopies collects the parked messages and dead letters of which no sender has a copy. It adds to a set the
// position at which each was first stored.
func (o *Operator) addParkedOnlyCopies(ctx context.Context, homes *positions.Bitmap) error {
	everything := func(string, parked.State) bool { return true }
	for m, err := range o.dir.Parked.Scan(ctx, parked.Cursor{}, everything) {
		if err != nil {
			return err
		}
		if m.Source.Lane == 0 {
			homes.Add(m.Home.Position())
		}
	}
	return nil
}
