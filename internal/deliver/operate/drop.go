package operate

import (
	"context"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/receipts"
)

// Drop removes this node's undelivered copies of some of a source's messages, in every state, and cancels their claims,
// so that dedupe lets the messages through again. Unlike Discard, it settles nothing: the messages, and the duplicates
// that wait for them, are reported as lost. A relay to which a message was forwarded is not told, and keeps its own
// copy.
//
// destinations must have the name of each destination where those messages are unsettled. The caller must first halt
// these destinations. Drop returns the number of copies that it removed.
func (o *Operator) Drop(
	ctx context.Context, s *Snapshot, part receipts.Part, destinations map[string]bool,
) (count int, err error) {
	sel := selector{part: &part, destinations: destinations}
	dropped := fate{lost: true}
	err = o.dir.Receipts.Drop(part, func(freed func() *positions.Bitmap) error {
		for _, dead := range []bool{false, true} {
			n, err := o.withdrawParked(ctx, s, &sel, false, dead, dropped)
			count += n
			if err != nil {
				return err
			}
		}
		for _, state := range []string{api.Pending, api.Forwarded} {
			n, err := o.withdrawRecords(ctx, s, sel, false, state, dropped)
			count += n
			if err != nil {
				return err
			}
		}
		return o.dropFreed(s, destinations, freed())
	})
	return count, err
}

// dropFreed makes some destinations stop waiting for the receipts of the forwarded records at the given positions.
// Those records were freed to make room, so no search of the journal finds them.
func (o *Operator) dropFreed(s *Snapshot, destinations map[string]bool, records *positions.Bitmap) error {
	for i := range s.Destinations {
		d := &s.Destinations[i]
		if !destinations[d.Name] {
			continue
		}
		for _, ledger := range o.allLedgersOf(d) {
			if err := ledger.Drop(records, &receipts.Report{}); err != nil {
				return err
			}
		}
	}
	return nil
}
