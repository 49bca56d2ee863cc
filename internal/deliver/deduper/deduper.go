// Package deduper gives each record that is for a sink a verdict: deliver it, or not. It reads the journal in order,
// and keeps a cursor that says how far the records have verdicts. It also works out the watermarks that a node
// publishes to its dedupe group.
//
// Invariants:
//   - Only a synced record makes a claim. A claim names its record, so claiming again after a crash changes nothing.
//   - Verdicts are synced, in one commit with the cursor, before any sink can read them. There is one exception: if
//     the embedded store says to deliver a whole batch, no sync is needed. After a power cut, that batch is simply
//     checked again.
//   - The cursor lists the sinks that it is valid for. For a new sink, the cursor goes back to that sink's backlog.
//   - A watermark does not pass the claim of an undelivered message, unless it lists that claim as an exception.
//
// A Deduper is safe for concurrent use, but only one goroutine at a time may call Decide. Code that takes both of its
// locks must take Deduper.deciding before Deduper.noting.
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

// timeout bounds one request to the store of claims.
const timeout = 10 * time.Second

// A Deduper decides, for each record of one journal, whether the record is delivered or is held back, as a duplicate
// is. That decision is the record's verdict.
type Deduper struct {
	store    dedupe.Store
	group    string
	journal  *journal.Journal
	tracker  *receipts.Tracker
	previews previews

	// deciding is a lock that keeps claims from being cancelled while records are being checked for duplicates. A check
	// holds it from the first request to the store until the duplicates are reported for receipts.
	deciding *semaphore.Weighted
	// noting is held while the stored verdicts are changed, from reading them until the change is committed.
	noting iolock.Mutex
}

// New returns the deduper of a journal. group is the name of the node's dedupe group.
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

// Decide makes a batch's claims in the store, and commits to the journal which records are to be delivered. duplicates
// is the count of duplicates before the batch. Decide returns the cursor after the batch.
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
		sink    string // the sink that the verdict applies to; empty for the verdict of the whole node
	}
	sets := map[set][]uint64{}
	// delivered says, by the claim's index, whether some sink delivers the record although the verdict of the whole
	// node is not to deliver it.
	delivered := map[int]bool{}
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
	// The commit needs no sync if checking the batch again after a power cut would give the same result.
	repeatable := len(b.claims) == 0 || (len(sets) == 0 && !d.store.Traits().Shared)
	return next, d.journal.Append(journal.Commit{Notes: notes, Lazy: repeatable})
}

// ask makes the claims in the store, and returns the store's answer to each claim, such as Deliver or Duplicate.
func (d *Deduper) ask(ctx context.Context, claims []dedupe.Claim) ([]dedupe.Verdict, error) {
	if len(claims) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return d.store.Claim(ctx, claims, d.mine())
}

// mine returns a function that reports whether a token (the id of the record that holds a claim) names a record of this
// node's journal.
func (d *Deduper) mine() func(dedupe.Token) bool {
	epochs := d.journal.Epochs()
	return func(t dedupe.Token) bool {
		epoch := epochs.At(t.Position)
		return t.Epoch == epoch || t.Epoch == takeoverID(epoch)
	}
}

// seizer returns a function that reports whether a record takes over another node's undelivered claim at once.
//
// That is so for a record from one of this node's own sources, such as an outbox table. This node read the record while
// it had the source's lock, so the other node has lost that lock, and will drop its copy or is dead. If the record
// waited, a later message of its key that the other node never claimed would be delivered first.
func (d *Deduper) seizer() func(routing.Source) bool {
	var lane uint64
	var local bool
	return func(s routing.Source) bool {
		if s.Lane != lane {
			lane = s.Lane
			local = d.tracker.Mark(lane).Local
		}
		return local
	}
}

// Recheck asks the store again about a sink's records that wait because another node has claimed the same message and
// not yet delivered it. It returns a new verdict for each record.
func (d *Deduper) Recheck(ctx context.Context, sink string, copies []Record) ([]dedupe.Verdict, error) {
	if err := d.deciding.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer d.deciding.Release(1)
	claims := make([]dedupe.Claim, len(copies))
	seizes := d.seizer()
	for i, c := range copies {
		claims[i] = dedupe.NewClaim(d.group, c.Envelope, takeoverID(c.Epoch), c.Claim.Position())
		claims[i].Home = uint64(c.Home)
		claims[i].Seizes = seizes(c.Source)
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

// lookup returns, for each key, the token that identifies the record which has claimed the key. The token is zero if
// the key is not claimed.
func (d *Deduper) lookup(ctx context.Context, keys []dedupe.Key) ([]dedupe.Token, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return d.store.Lookup(ctx, keys)
}

// A Record is a message with its routing.Lineage, which says at which journal position the message's claim was made.
type Record struct {
	*envelope.Envelope
	routing.Lineage
}
