package deduper

import (
	"cmp"
	"context"
	"crypto/sha256"
	"slices"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/base/wire"
)

// A record that is discarded at a sink was never delivered there, so its claim must not make the
// producer's resend a duplicate there. It may have been delivered at other sinks, so the claim stays,
// and the store gets a release: a key made of the claim's key, the sink and the record.
//
// A copy that meets a released claim competes for a successor key, at that sink only. Say that
// record 5 is discarded at sink a, and records 8 and 9 repeat it. Both are duplicates at the node. At
// a, 8 wins the successor of 5's release and is delivered, and 9 is a duplicate of 8.

// derive returns a key that no message has.
func derive(key dedupe.Key, label string, numbers ...uint64) dedupe.Key {
	sum := sha256.Sum256(wire.Uints(wire.Bytes(key[:], label), numbers...))
	return dedupe.Key(sum[:])
}

func releaseKey(key dedupe.Key, sink string, holder dedupe.Token) dedupe.Key {
	return derive(key, "release/"+sink, min(holder.Epoch, takeoverID(holder.Epoch)), holder.Position)
}

// anyReleaseKey is in the store for as long as any of the group's releases is. It spares the
// look-ups for each duplicate.
func (d *Deduper) anyReleaseKey() dedupe.Key { return derive(dedupe.Key{}, "releases/"+d.group) }

// Release says that some records are about to be discarded at a sink.
func (d *Deduper) Release(ctx context.Context, sink string, records []Record) error {
	var releases []dedupe.Claim
	for _, r := range records {
		if position := cmp.Or(r.Claim, r.Home); position != 0 {
			c := dedupe.NewClaim(d.group, r.Envelope, r.Epoch, position-1)
			releases = append(releases, dedupe.Claim{Key: releaseKey(c.Key, sink, c.Token), Token: c.Token})
		}
	}
	if len(releases) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := d.store.Put(
		ctx,
		append(releases, dedupe.Claim{Key: d.anyReleaseKey(), Token: releases[0].Token}),
	); err != nil ||
		d.store.Traits().Shared {
		return err
	}
	return d.journal.Sync() // see dedupe.Log
}

// An override is one sink's own verdict on the claim at an index.
type override struct {
	sink    string
	index   int
	verdict dedupe.Verdict
	holder  dedupe.Token // of the successor that it met
}

// overrides returns the verdicts on the claims that meet a released one.
func (d *Deduper) overrides(
	ctx context.Context,
	claims []dedupe.Claim,
	verdicts []dedupe.Verdict,
	sinks []string,
) (all []override, err error) {
	var withheld []int
	for i, verdict := range verdicts {
		if verdict == dedupe.Duplicate || verdict == dedupe.Conflict {
			withheld = append(withheld, i)
		}
	}
	if len(withheld) == 0 {
		return nil, nil
	}
	if found, err := d.lookup(ctx, []dedupe.Key{d.anyReleaseKey()}); err != nil || found[0] == (dedupe.Token{}) {
		return nil, err
	}
	for _, sink := range sinks {
		own, err := d.followReleases(ctx, sink, claims, withheld)
		if err != nil {
			return nil, err
		}
		for _, i := range withheld {
			if o := own[i]; o != nil {
				all = append(all, *o)
			}
		}
	}
	return all, nil
}

// followReleases returns a sink's verdicts on those of some claims that meet a released one.
func (d *Deduper) followReleases(
	ctx context.Context,
	sink string,
	claims []dedupe.Claim,
	open []int,
) (map[int]*override, error) {
	own := map[int]*override{}
	keys := make([]dedupe.Key, len(open))
	for k, i := range open {
		keys[k] = claims[i].Key
	}
	for len(open) > 0 {
		holders, err := d.lookup(ctx, keys)
		if err != nil {
			return nil, err
		}
		for k, i := range open {
			keys[k] = releaseKey(claims[i].Key, sink, holders[k])
			if own[i] != nil {
				own[i].holder = holders[k]
			}
		}
		releases, err := d.lookup(ctx, keys)
		if err != nil {
			return nil, err
		}
		var released []int
		var successors []dedupe.Claim
		for k, i := range open {
			c := claims[i]
			if releases[k] != (dedupe.Token{}) {
				c.Key = derive(keys[k], "successor")
				released = append(released, i)
				successors = append(successors, c)
			}
		}
		verdicts, err := d.ask(ctx, successors)
		if err != nil {
			return nil, err
		}
		open = nil
		keys = slices.Delete(keys, 0, len(keys))
		for k, i := range released {
			own[i] = &override{sink: sink, index: i, verdict: verdicts[k]}
			if verdicts[k] == dedupe.Duplicate || verdicts[k] == dedupe.Conflict { // that one may be released too
				open = append(open, i)
				keys = append(keys, successors[k].Key)
			} else {
				own[i].verdict = dedupe.Deliver // if it is contested too: a repeat is the safe side
			}
		}
	}
	return own, nil
}

func (d *Deduper) lookup(ctx context.Context, keys []dedupe.Key) ([]dedupe.Token, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return d.store.Lookup(ctx, keys)
}
