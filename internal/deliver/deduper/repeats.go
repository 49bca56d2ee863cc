package deduper

import (
	"context"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
)

// A repeat is a duplicate at one sink, whose sender awaits a receipt.
type repeat struct {
	index  int // of its claim
	sink   string
	source routing.Source
}

// repeats returns those of a batch, given its verdicts.
func (b *Batch) repeats(verdicts []dedupe.Verdict) (repeats []repeat) {
	next := 0
	for k := range b.linked {
		e := &b.linked[k]
		var lineages *routing.Lineages
		for ; next < len(verdicts) && b.claims[next].Token.Position < e.End().Position; next++ {
			position := b.claims[next].Token.Position
			if verdicts[next] != dedupe.Duplicate || position < e.Place.Position {
				continue
			}
			if lineages == nil {
				lineages = new(routing.LineagesOf(e))
			}
			i := int(position - e.Place.Position)
			for _, sink := range b.From.Sinks {
				route := e.Route(sink)
				source := lineages.Source(i)
				if route != nil && route.Has(i) && source.Lane != 0 {
					repeats = append(repeats, repeat{next, sink, source})
				}
			}
		}
	}
	return repeats
}

// tie gives an alias to each repeat whose first copy is in this journal, and so may be undelivered.
// Another node's claim makes a duplicate only once it is delivered.
func (d *Deduper) tie(ctx context.Context, claims []dedupe.Claim, repeats []repeat, overrides []override) error {
	if len(repeats) == 0 {
		return nil
	}
	own := map[repeat]override{}
	for _, o := range overrides {
		own[repeat{index: o.index, sink: o.sink}] = o
	}
	keys := make([]dedupe.Key, len(repeats))
	for i, r := range repeats {
		keys[i] = claims[r.index].Key
	}
	holders, err := d.lookup(ctx, keys)
	if err != nil {
		return err
	}
	aliases := map[string][]receipts.Alias{}
	mine := d.mine()
	for i, r := range repeats {
		holder := holders[i]
		if o, released := own[repeat{index: r.index, sink: r.sink}]; released && o.verdict != dedupe.Duplicate {
			continue
		} else if released {
			holder = o.holder
		}
		if holder != (dedupe.Token{}) && mine(holder) {
			aliases[r.sink] = append(aliases[r.sink], receipts.Alias{Source: r.source, Position: holder.Position})
		}
	}
	for sink := range aliases {
		d.tracker.AddDuplicates(sink, aliases[sink])
	}
	return nil
}
