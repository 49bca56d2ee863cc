package deduper

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"math"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/routing"
)

// A record that is discarded at a destination was never delivered there. So its claim must not make a resend a
// duplicate there. Other sinks may have delivered the record, so the claim stays, and is only cancelled ("voided") at
// that destination. The store gets three kinds of key, each derived from the claim's key and from the record:
//
//	void    for the destination that discarded the record
//	had     for each other destination that the record was routed to
//	list    numbered from 0; the token of each is one of the record's void keys
//
// The list lets a sink find a void key that was stored under another destination's name, as after a rename.
// overrides.go reads these keys.

// A claimID names one record's claim on a key.
type claimID struct {
	key    dedupe.Key
	holder dedupe.Token
}

// derive computes a new store key by hashing a key, a label and some numbers. The new key never equals a message's key.
func derive(key dedupe.Key, label string, numbers ...uint64) dedupe.Key {
	sum := sha256.Sum256(wire.Uints(wire.Bytes(key[:], label), numbers...))
	return dedupe.Key(sum[:])
}

// derive returns a key for the store of claims that is computed from this claim and a label. The result is the same
// whether the record was the first to make the claim, or took the claim over from another node.
func (c claimID) derive(label string) dedupe.Key {
	return derive(c.key, label, min(c.holder.Epoch, takeoverID(c.holder.Epoch)), c.holder.Position)
}

// The labels from which the keys of cancelled claims are derived must never change, because a group's Redis stores
// those keys.
func (c claimID) voidKey(destination string) dedupe.Key { return c.derive("release/" + destination) }
func (c claimID) hadKey(destination string) dedupe.Key  { return c.derive("had/" + destination) }
func (c claimID) listKey(n int) dedupe.Key              { return derive(c.derive("voids"), "item", uint64(n)) }

// anyVoidKey returns a key that is in the store for as long as any of the group's claims is cancelled. A claim is
// cancelled at a destination when its message is discarded there, so that a resend is delivered. If the key is absent,
// a duplicate needs no look-up of whether the claim that it met is cancelled.
func (d *Deduper) anyVoidKey() dedupe.Key { return derive(dedupe.Key{}, "releases/"+d.group) }

// listItem returns the store entry for the n'th item in the list of a claim's cancellations. A claim is cancelled at a
// destination when its message is discarded there. The entry's value holds void, the store key of that cancellation.
func (c claimID) listItem(n int, void dedupe.Key) dedupe.Claim {
	token := dedupe.Token{
		Epoch:       c.holder.Epoch,
		Position:    binary.BigEndian.Uint64(void[:8]),
		Fingerprint: binary.BigEndian.Uint64(void[8:]),
	}
	return dedupe.Claim{Key: c.listKey(n), Token: token}
}

// voidIn returns the store key of a claim's cancellation, given the value of an item in the claim's list of
// cancellations.
func voidIn(item dedupe.Token) (void dedupe.Key) {
	binary.BigEndian.PutUint64(void[:8], item.Position)
	binary.BigEndian.PutUint64(void[8:], item.Fingerprint)
	return void
}

// readLists reads from the store the keys of each claim's cancellations. A claim is cancelled at a destination when its
// message is discarded there.
func (d *Deduper) readLists(ctx context.Context, claims []claimID) (map[claimID][]dedupe.Key, error) {
	lists := map[claimID][]dedupe.Key{}
	for n := 0; len(claims) > 0; n++ {
		keys := make([]dedupe.Key, len(claims))
		for i, c := range claims {
			keys[i] = c.listKey(n)
		}
		items, err := d.lookup(ctx, keys)
		if err != nil {
			return nil, err
		}
		var longer []claimID
		for i, c := range claims {
			// The same claim may be asked for twice. Check the length of its list of cancellations, so that each item
			// is appended only once.
			if items[i] != (dedupe.Token{}) && len(lists[c]) == n {
				lists[c] = append(lists[c], voidIn(items[i]))
				longer = append(longer, c)
			}
		}
		claims = longer
	}
	return lists, nil
}

// claimIDs returns the claims that a record may hold, of which there are at most two. Each sink has its own copy of a
// record. Before this copy was written to the journal again, another sink's copy may have made the claim at the
// record's original position (its Home).
func (d *Deduper) claimIDs(r Record) (ids []claimID) {
	add := func(epoch, position uint64) {
		claim := dedupe.NewClaim(d.group, r.Envelope, epoch, position)
		ids = append(ids, claimID{claim.Key, claim.Token})
	}
	if r.Claim != routing.Nowhere {
		add(r.Epoch, r.Claim.Position())
	}
	switch {
	case r.Home == routing.Nowhere || r.Home == r.Claim:
	case r.Claim == routing.Nowhere:
		add(r.Epoch, r.Home.Position())
	default:
		add(d.journal.Epochs().At(r.Home.Position()), r.Home.Position())
	}
	return ids
}

// exclusive is the whole weight of the semaphore that guards the store of claims. Cancelling claims takes this weight,
// and so runs alone. Each check for duplicates takes a weight of one.
const exclusive = math.MaxInt32

// Void cancels the claims of some records at one destination, so that a resend of those messages is not a duplicate
// there. Call it before the records are discarded at that destination.
//
// Void first waits for the checks for duplicates that are running. Those checks have not seen the cancellation, so each
// must report the duplicates that it found before the original record is discarded.
func (d *Deduper) Void(ctx context.Context, destination string, records []Record) error {
	var ids []claimID
	var keys []dedupe.Claim
	for _, r := range records {
		for _, id := range d.claimIDs(r) {
			ids = append(ids, id)
			for _, other := range r.Destinations() {
				if other != destination {
					keys = append(keys, dedupe.Claim{Key: id.hadKey(other), Token: id.holder})
				}
			}
			keys = append(keys, dedupe.Claim{Key: id.voidKey(destination), Token: id.holder})
		}
	}
	if len(ids) == 0 {
		return nil
	}
	keys = append(keys, dedupe.Claim{Key: d.anyVoidKey(), Token: ids[0].holder})

	if err := d.deciding.Acquire(ctx, exclusive); err != nil {
		return err
	}
	defer d.deciding.Release(exclusive)
	lists, err := d.readLists(ctx, ids)
	if err != nil {
		return err
	}
	for _, id := range ids {
		keys = append(keys, id.listWith(lists[id], id.voidKey(destination))...)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := d.store.Put(ctx, keys); err != nil {
		return err
	}
	if d.store.Traits().Shared {
		return nil
	}
	// Sync the journal, because the new keys of the embedded store of claims reach the disk only with the journal.
	return d.journal.Sync()
}

// listWith returns the store entries that list all the destinations at which a claim is cancelled, with one more
// cancellation added at the end. The caller stores the earlier entries again too. Otherwise they would expire first,
// and a reader, which stops at the first missing entry, would not find the later entries.
func (c claimID) listWith(list []dedupe.Key, void dedupe.Key) (items []dedupe.Claim) {
	for _, other := range list {
		if other != void {
			items = append(items, c.listItem(len(items), other))
		}
	}
	return append(items, c.listItem(len(items), void))
}
