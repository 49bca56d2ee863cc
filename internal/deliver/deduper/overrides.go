package deduper

import (
	"context"
	"slices"

	"github.com/relay/relay/dedupe"
)

// A copy that meets a voided claim competes for the void's successor key, and the winner is delivered. Say that
// record 5 is discarded at sink a, and records 8 and 9 repeat it. Both are duplicates at the node. At a, 8 wins the
// successor and is delivered, and 9 is a duplicate of 8.
//
// A sink may also take the place of another, after a rename or an edit of topics. So a sink that never had record 5
// follows each of its voids whose own destination the copy does not go to. If a is renamed to b, then 8 is
// delivered at b. If a still takes the topic, then b is a new name for some other sink, and 8 is a duplicate there.

// An override is one sink's own verdict on the claim at an index.
type override struct {
	sink    string
	index   int
	verdict dedupe.Verdict
	holder  dedupe.Token // of the successor key that made the copy a duplicate
}

// A probe is a copy that has lost a key, and one of the copy's sinks.
type probe struct {
	index        int // of the copy's claim
	sink         string
	destinations []string   // all of the copy's
	message      dedupe.Key // the message's own key
	key          dedupe.Key // the key that it has lost: the message's own, or a successor key
	override     *override  // shared by the probes of one copy and sink
}

// withholds reports whether a verdict keeps a copy from its sinks for good.
func withholds(v dedupe.Verdict) bool { return v == dedupe.Duplicate || v == dedupe.Conflict }

// overrides returns the sinks' own verdicts on the claims that have met a voided claim. destinations returns
// where the copy with a claim goes.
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
			if answers[k] == dedupe.Contested { // a repeat is the safe side
				p.override.verdict = dedupe.Deliver
			}
		}
		// The claim on a successor key may be voided too, so the losers go on.
		probes = slices.DeleteFunc(probes, func(p probe) bool { return p.override.verdict == dedupe.Deliver })
	}

	overrides := make([]override, len(found))
	for k, o := range found {
		overrides[k] = *o
	}
	return overrides, nil
}

// successors returns a probe for each successor key that the given probes may compete for, in the same order.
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

// inheritedVoids returns, for each probe, the voids of the destinations whose place its sink may have taken. met is
// the claim that each probe has met.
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
