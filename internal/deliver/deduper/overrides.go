package deduper

import (
	"context"
	"slices"

	"github.com/relay/relay/dedupe"
)

// This file decides what happens to a copy of a message whose claim was voided: cancelled at one destination, because
// the first copy was discarded there (see void.go). Each void has a "successor key" in the store. The later copies
// compete to claim the successor key, and the winner is delivered. For example, record 5 is discarded at sink a, and
// records 8 and 9 repeat it. The node's verdict on both is Duplicate. But at a, 8 wins the successor key and is
// delivered, and 9 is a duplicate of 8.
//
// A sink may also replace another sink, after a rename or an edit of topics. So a sink that never had record 5 inherits
// a void of record 5, if the copy does not go to the destination that made the void. For example, if a is renamed to b,
// then 8 is delivered at b. But if a still takes the topic, then b has not replaced a, and 8 is a duplicate at b.

// An override is a verdict on one claim that applies at one sink only. At that sink it replaces the verdict that the
// node's other sinks use.
type override struct {
	sink    string
	index   int
	verdict dedupe.Verdict
	holder  dedupe.Token // for a duplicate, the record that is delivered at this sink in place of this copy
}

// A probe is the state of a search for one copy of a message at one sink, after dedupe has found the message already
// claimed. The search finds out whether that claim is cancelled at the sink, because the first copy was discarded
// there.
type probe struct {
	index        int // the index of the copy's claim
	sink         string
	destinations []string   // all the destinations of the copy
	message      dedupe.Key // the store key of the message itself
	// key is the store key that the copy failed to claim. It is either the message's key, or a successor key, which
	// copies compete for after a claim was cancelled.
	key      dedupe.Key
	override *override // the verdict that the search finds; all searches for one copy and sink share it
}

// withholds reports whether a verdict means that a copy is never delivered to its sinks.
func withholds(v dedupe.Verdict) bool { return v == dedupe.Duplicate || v == dedupe.Conflict }

// overrides finds the apparent duplicates whose first copy was discarded at some sink, which cancelled its claim there.
// It returns a separate verdict for each such copy and sink. The function destinations returns the destinations of the
// copy whose claim has the given index.
func (d *Deduper) overrides(
	ctx context.Context,
	claims []dedupe.Claim,
	verdicts []dedupe.Verdict,
	sinks []string,
	destinations func(index int) []string,
) ([]override, error) {
	if !slices.ContainsFunc(verdicts, withholds) {
		return nil, nil
	}
	anyVoid, err := d.lookup(ctx, []dedupe.Key{d.anyVoidKey()})
	if err != nil || anyVoid[0] == (dedupe.Token{}) {
		return nil, err
	}

	var probes []probe
	for i, verdict := range verdicts {
		if !withholds(verdict) {
			continue
		}
		all := destinations(i)
		for _, sink := range sinks {
			if slices.Contains(all, sink) {
				probes = append(probes, probe{
					index:        i,
					sink:         sink,
					destinations: all,
					message:      claims[i].Key,
					key:          claims[i].Key,
					override:     &override{sink: sink, index: i},
				})
			}
		}
	}

	var found []*override
	overridden := map[*override]bool{}
	for len(probes) > 0 {
		probes, err = d.successors(ctx, probes)
		if err != nil {
			return nil, err
		}
		successors := make([]dedupe.Claim, len(probes))
		for k, p := range probes {
			successors[k] = claims[p.index]
			successors[k].Key = p.key
		}
		answers, err := d.ask(ctx, successors)
		if err != nil {
			return nil, err
		}
		for k, p := range probes {
			if !overridden[p.override] {
				overridden[p.override] = true
				found = append(found, p.override)
			} else if p.override.verdict == dedupe.Deliver {
				continue
			}
			p.override.verdict = answers[k]
			// If another node has claimed the key, deliver this copy anyway. That node may never deliver its own copy,
			// and a repeat is safer than a loss.
			if answers[k] == dedupe.Contested {
				p.override.verdict = dedupe.Deliver
			}
		}
		// When a first copy is discarded, a later copy takes over its right to be delivered. That later copy may have
		// been discarded too. So search again for the copies that are still not to be delivered.
		probes = slices.DeleteFunc(probes, func(p probe) bool { return p.override.verdict == dedupe.Deliver })
	}

	overrides := make([]override, len(found))
	for k, o := range found {
		overrides[k] = *o
	}
	return overrides, nil
}

// successors looks up whether the claims that some copies have lost to are cancelled, because the first copy was
// discarded. Each cancellation has a successor key in the store, and the copy that claims that key is delivered.
// successors returns a new search for each successor key to try, in the order of the given searches.
func (d *Deduper) successors(ctx context.Context, probes []probe) (next []probe, err error) {
	keys := make([]dedupe.Key, len(probes))
	for k, p := range probes {
		keys[k] = p.key
	}
	holders, err := d.lookup(ctx, keys)
	if err != nil {
		return nil, err
	}
	met := make([]claimID, len(probes))
	for k, p := range probes {
		met[k] = claimID{p.message, holders[k]}
		p.override.holder = holders[k]
		keys[k] = met[k].voidKey(p.sink)
	}
	ownVoids, err := d.lookup(ctx, keys)
	if err != nil {
		return nil, err
	}
	inherited, err := d.inheritedVoids(ctx, probes, met)
	if err != nil {
		return nil, err
	}
	for k, p := range probes {
		voids := inherited[k]
		if ownVoids[k] != (dedupe.Token{}) {
			voids = keys[k : k+1]
		}
		for _, void := range voids {
			p.key = derive(void, "successor")
			next = append(next, p)
		}
	}
	return next, nil
}

// inheritedVoids finds the cancellations of claims that a sink inherits from other destinations. A claim is cancelled
// at a destination when its message is discarded there. A sink inherits from a destination that it may have replaced,
// as after a rename. The result has the cancellations' store keys for each probe. met[k] is the claim that the copy in
// probes[k] has lost to.
func (d *Deduper) inheritedVoids(ctx context.Context, probes []probe, met []claimID) ([][]dedupe.Key, error) {
	lists, err := d.readLists(ctx, met)
	if err != nil {
		return nil, err
	}
	voids := make([][]dedupe.Key, len(probes))
	var heirs []int
	var hadKeys []dedupe.Key
	for k, p := range probes {
		for _, void := range lists[met[k]] {
			owns := func(destination string) bool { return met[k].voidKey(destination) == void }
			if !slices.ContainsFunc(p.destinations, owns) {
				voids[k] = append(voids[k], void)
			}
		}
		if voids[k] != nil {
			heirs = append(heirs, k)
			hadKeys = append(hadKeys, met[k].hadKey(p.sink))
		}
	}
	had, err := d.lookup(ctx, hadKeys)
	if err != nil {
		return nil, err
	}
	for n, k := range heirs {
		if had[n] != (dedupe.Token{}) {
			voids[k] = nil
		}
	}
	return voids, nil
}
