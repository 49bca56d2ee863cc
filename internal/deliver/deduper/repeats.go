package deduper

import (
	"cmp"
	"context"
	"slices"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
)

// A repeat is a record that is a duplicate at one sink, and that came from a relay which waits for a receipt.
type repeat struct {
	index  int // the index of the record's claim
	sink   string
	source routing.Source
}

// repeats returns the batch's duplicates that came from a relay which waits for a receipt, once for each sink. verdicts
// holds the store's answer to each of the batch's claims.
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

// addAliases tells the receipt tracker which record each duplicate in repeats is a copy of, if that first copy is in
// this journal. The first copy may still be undelivered, so the duplicate's receipt depends on it. A first copy at
// another node needs no such link: the verdict is Duplicate only after that node has delivered it.
//
// A claim may have expired since the store answered Duplicate. Nothing then says whether the first copy was delivered.
// So the duplicate makes its claim again, and its entry in verdicts is replaced.
func (d *Deduper) addAliases(
	ctx context.Context, claims []dedupe.Claim, verdicts []dedupe.Verdict, repeats []repeat, overrides []override,
) error {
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
	if expired := expiredClaims(repeats, holders, overrides); expired != nil {
		if err := d.askAgain(ctx, claims, verdicts, expired); err != nil {
			return err
		}
		if err := d.lookUpAgain(ctx, keys, holders); err != nil {
			return err
		}
	}

	aliases := map[string][]receipts.Alias{}
	mine := d.mine()
	for i, r := range repeats {
		if verdicts[r.index] != dedupe.Duplicate {
			continue
		}
		holder := holders[i]
		if o, overridden := own[repeat{index: r.index, sink: r.sink}]; overridden {
			if o.verdict != dedupe.Duplicate {
				continue
			}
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

// expiredClaims finds the duplicates whose first copy's claim has expired, so that no record holds the claim any more.
// It returns the indexes of their claims, in order. It leaves out a duplicate that has a separate verdict at one sink.
func expiredClaims(repeats []repeat, holders []dedupe.Token, overrides []override) (indexes []int) {
	overridden := map[int]bool{}
	for _, o := range overrides {
		overridden[o.index] = true
	}
	for i, r := range repeats {
		if holders[i] == (dedupe.Token{}) && !overridden[r.index] {
			indexes = append(indexes, r.index)
		}
	}
	return slices.Compact(indexes)
}

// askAgain makes the claims at the given indexes again, and writes the store's new answers into verdicts.
func (d *Deduper) askAgain(ctx context.Context, claims []dedupe.Claim, verdicts []dedupe.Verdict, indexes []int) error {
	again := make([]dedupe.Claim, len(indexes))
	for k, i := range indexes {
		again[k] = claims[i]
	}
	answers, err := d.ask(ctx, again)
	if err != nil {
		return err
	}
	for k, i := range indexes {
		verdicts[i] = answers[k]
	}
	return nil
}

// lookUpAgain asks the store again which record has claimed each key. It asks only about the keys whose holder is not
// known yet.
func (d *Deduper) lookUpAgain(ctx context.Context, keys []dedupe.Key, holders []dedupe.Token) error {
	now, err := d.lookup(ctx, keys)
	for i, holder := range now {
		holders[i] = cmp.Or(holders[i], holder)
	}
	return err
}
