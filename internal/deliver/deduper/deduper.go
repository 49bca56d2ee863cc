// Package deduper gives each record that is for a sink a verdict: deliver it, or not. It is dedupe's cursor in the
// journal. It also works out the watermarks that a node publishes to its dedupe group.
//
// Invariants:
//   - Only a synced record makes a claim. A claim names its record, so claiming again after a crash changes nothing.
//   - Verdicts are synced, in one commit with the cursor, before any sink can read them. There is one exception: if
//     the embedded store lets a whole batch through, a power cut only has that batch checked again.
//   - The cursor lists the sinks that it is valid for. For a new sink, the cursor goes back to that sink's backlog.
//   - A watermark does not pass the claim of an undelivered message, unless it lists that claim as an exception.
//
// A Deduper is safe for concurrent use, but only one goroutine at a time may call Decide. The order of its locks is
// deciding, then noting.
package deduper

import (
	"context"
	"hash/maphash"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
)

// timeout bounds one exchange with the store.
const timeout = 10 * time.Second

// A Deduper gives verdicts on one journal's records.
type Deduper struct {
	store    dedupe.Store
	group    string
	journal  *journal.Journal
	tracker  *receipts.Tracker
	previews previews

	deciding *semaphore.Weighted // taken from a verdict's first look-up until its duplicates are reported
	noting   iolock.Mutex        // held from reading a set of verdicts until its change is committed
}

// New returns the deduper of a journal, in a group.
func New(store dedupe.Store, group string, j *journal.Journal, tracker *receipts.Tracker) *Deduper {
	return &Deduper{
		store:    store,
		group:    group,
		journal:  j,
		tracker:  tracker,
		previews: previews{seed: maphash.MakeSeed()},
		deciding: semaphore.NewWeighted(exclusive),
	}
}

// Decide gets the verdicts on a batch and commits them. duplicates is the count of duplicates before the batch.
// Decide returns the cursor after the batch.
func (d *Deduper) Decide(ctx context.Context, b *Batch, duplicates uint64) (Cursor, error) {
	if err := d.deciding.Acquire(ctx, 1); err != nil {
		return Cursor{}, err
	}
	defer d.deciding.Release(1)
	verdicts, err := d.ask(ctx, b.claims)
	if err != nil {
		return Cursor{}, err
	}
	overrides, err := d.overrides(ctx, b.claims, verdicts, b.From.Sinks, b.destinations)
	if err == nil {
		err = d.addAliases(ctx, b.claims, verdicts, b.repeats(verdicts), overrides)
	}
	if err != nil {
		return Cursor{}, err
	}

	type set struct {
		verdict dedupe.Verdict
		sink    string // empty for the node's own verdict
	}
	sets := map[set][]uint64{}
	delivered := map[int]bool{} // by the claim's index: whether some sink delivers the record despite its verdict
	for _, o := range overrides {
		s := set{o.verdict, o.sink}
		sets[s] = append(sets[s], b.claims[o.index].Token.Position)
		delivered[o.index] = delivered[o.index] || o.verdict == dedupe.Deliver
	}
	next := Cursor{b.End, duplicates, b.From.Sinks}
	for i, verdict := range verdicts {
		if verdict == dedupe.Deliver {
			continue
		}
		s := set{verdict: verdict}
		sets[s] = append(sets[s], b.claims[i].Token.Position)
		if verdict == dedupe.Duplicate && !delivered[i] {
			next.Duplicates++
		}
	}

	d.noting.Lock()
	defer d.noting.Unlock()
	notes := journal.Notes{notekey.DedupeCursor: next.encode()}
	for s, positions := range sets {
		d.set(s.verdict, s.sink).Add(notes, positions)
	}
	// A batch that gives the same verdicts after a power cut needs no sync.
	repeatable := len(b.claims) == 0 || (len(sets) == 0 && !d.store.Traits().Shared)
	return next, d.journal.Append(journal.Commit{Notes: notes, Lazy: repeatable})
}

// ask makes claims, and returns the store's verdict on each.
func (d *Deduper) ask(ctx context.Context, claims []dedupe.Claim) ([]dedupe.Verdict, error) {
	if len(claims) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return d.store.Claim(ctx, claims, d.mine())
}

// mine returns a function that reports whether a token names a record of this node's journal.
func (d *Deduper) mine() func(dedupe.Token) bool {
	epochs := d.journal.Epochs()
	return func(t dedupe.Token) bool {
		epoch := epochs.At(t.Position)
		return t.Epoch == epoch || t.Epoch == takeoverID(epoch)
	}
}

// Recheck returns a new verdict for each of a sink's copies that wait on another node's claim.
func (d *Deduper) Recheck(ctx context.Context, sink string, copies []Record) ([]dedupe.Verdict, error) {
	if err := d.deciding.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer d.deciding.Release(1)
	claims := make([]dedupe.Claim, len(copies))
	for i, c := range copies {
		claims[i] = dedupe.NewClaim(d.group, c.Envelope, takeoverID(c.Epoch), c.Claim.Position())
		claims[i].Home = uint64(c.Home)
	}
	verdicts, err := d.ask(ctx, claims)
	if err != nil {
		return nil, err
	}
	destinations := func(i int) []string { return append(copies[i].Destinations(), sink) }
	overrides, err := d.overrides(ctx, claims, verdicts, []string{sink}, destinations)
	if err != nil {
		return nil, err
	}
	for _, o := range overrides {
		verdicts[o.index] = o.verdict
	}
	var repeats []repeat
	for i, c := range copies {
		if verdicts[i] == dedupe.Duplicate && c.Source.Lane != 0 {
			repeats = append(repeats, repeat{i, sink, c.Source})
		}
	}
	return verdicts, d.addAliases(ctx, claims, verdicts, repeats, overrides)
}

// lookup returns the token that holds each key, or the zero token.
func (d *Deduper) lookup(ctx context.Context, keys []dedupe.Key) ([]dedupe.Token, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return d.store.Lookup(ctx, keys)
}

// A Record is a message with its lineage, which says where its claim was made.
type Record struct {
	*envelope.Envelope
	routing.Lineage
}
