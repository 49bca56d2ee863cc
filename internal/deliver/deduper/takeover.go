package deduper

import (
	"context"
	"slices"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// A node that has not published its watermarks for a while may have lost its claims to another node of its group.
// Before it delivers again, it checks the claim of every undelivered message. The method depends on where the message
// is:
//
//	a record where it was first stored   the cursor goes back, and Decide claims it again
//	a requeued record                    ContestRequeued
//	a parked message                     TakenOver
//
// A record from one of this node's own sources never waits for another node. The source itself says whether this node
// must still deliver such a record.

// Reach tests the connection to the store of claims. It returns an error if the store does not answer.
func (d *Deduper) Reach(ctx context.Context) error {
	_, err := d.lookup(ctx, []dedupe.Key{d.anyVoidKey()})
	return err
}

// TakenOver returns the indexes of the records whose claims another node now holds.
func (d *Deduper) TakenOver(ctx context.Context, records []Record) ([]int, error) {
	keys := make([]dedupe.Key, len(records))
	for i, r := range records {
		keys[i] = dedupe.NewClaim(d.group, r.Envelope, 0, 0).Key
	}
	indexes, err := d.heldByOthers(ctx, keys)
	seizes := d.seizer()
	return slices.DeleteFunc(indexes, func(i int) bool { return seizes(records[i].Source) }), err
}

// heldByOthers returns the indexes of the keys that another node has claimed.
func (d *Deduper) heldByOthers(ctx context.Context, keys []dedupe.Key) (indexes []int, err error) {
	holders, err := d.lookup(ctx, keys)
	if err != nil {
		return nil, err
	}
	mine := d.mine()
	for i, holder := range holders {
		if holder != (dedupe.Token{}) && !mine(holder) {
			indexes = append(indexes, i)
		}
	}
	return indexes, nil
}

// ContestRequeued checks a sink's requeued records (parked messages that were written to the journal again), starting
// at from. If another node now holds a record's claim, the record is marked Contested, and so waits for that node. This
// check is separate because Decide skips requeued records: they made their claims before they were parked.
func (d *Deduper) ContestRequeued(ctx context.Context, sink string, from journal.Place) error {
	var unpacker envelope.Unpacker
	var keys []dedupe.Key
	var positions []uint64
	seizes := d.seizer()
	for e, err := range d.journal.Scan(from, d.journal.Head().Position) {
		if err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		route := e.Route(sink)
		meta := routing.MetaOf(e)
		if route == nil || meta.NewToDedupe() || meta.Has(routing.Finished) {
			continue
		}
		envelopes, err := unpacker.Unpack(e.Body)
		if err != nil {
			return err
		}
		lineages := routing.LineagesOf(e)
		for i := range envelopes {
			position := e.Place.Position + uint64(i)
			claimed := lineages.At(i, true).Claim != routing.Nowhere && !bypassesDedupe(&envelopes[i])
			if claimed && position >= from.Position && route.Has(i) && !seizes(lineages.Source(i)) {
				keys = append(keys, dedupe.NewClaim(d.group, &envelopes[i], 0, 0).Key)
				positions = append(positions, position)
			}
		}
		if len(keys) >= batchCount {
			if err := d.contest(ctx, keys, positions); err != nil {
				return err
			}
			keys = nil
			positions = nil
		}
	}
	return d.contest(ctx, keys, positions)
}

// contest marks a record as Contested if another node has claimed its key, so that the record waits for that node.
// keys[i] is the key of the record at positions[i].
func (d *Deduper) contest(ctx context.Context, keys []dedupe.Key, positions []uint64) error {
	indexes, err := d.heldByOthers(ctx, keys)
	if err != nil || len(indexes) == 0 {
		return err
	}
	contested := make([]uint64, len(indexes))
	for n, i := range indexes {
		contested[n] = positions[i]
	}
	d.noting.Lock()
	defer d.noting.Unlock()
	notes := journal.Notes{}
	d.set(dedupe.Contested, "").Add(notes, contested)
	return d.journal.Append(journal.Commit{Notes: notes})
}
