// Package deduper is dedupe's cursor in the journal, and the watermarks that a node publishes to
// its dedupe group.
//
// Invariants:
//   - It claims ids only for records that are synced. A claim names its record, so claiming again
//     after a crash changes nothing.
//   - Verdicts are synced, in one commit with the cursor, before any sink can read them. A batch that
//     the node's own store lets through whole needs no sync: after a power cut it is let through again.
//   - The cursor is valid for the sinks that are noted with it. For any other, it goes back to that
//     one's backlog.
//   - A watermark passes no claim whose message is undelivered, unless it lists that claim.
//
// A Deduper is safe for concurrent use. One goroutine at a time may call Decide.
package deduper

import (
	"context"
	"hash/maphash"
	"slices"
	"sort"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

const (
	cursorNote = "judged"

	// timeout bounds one exchange with the store.
	timeout = 10 * time.Second

	// Bounds on one batch.
	batchCount = 4096
	batchBytes = 8 << 20
)

// A Deduper gives verdicts on one journal's records.
type Deduper struct {
	// OnDuplicates hears of records from a link that repeat one of this journal, and of that one's claim,
	// before their verdicts are final. It may be nil, and may wait for the journal.
	OnDuplicates func(sink string, duplicates []routing.Source, claims []uint64)

	store    dedupe.Store
	group    string
	journal  *journal.Journal
	previews previews

	deciding *semaphore.Weighted // shared from a verdict's first look-up until its duplicates are reported
	noting   iolock.Mutex        // from reading a set of verdicts until its change is committed
}

// New returns the deduper of a journal, in a group.
func New(store dedupe.Store, group string, j *journal.Journal) *Deduper {
	return &Deduper{
		store:    store,
		group:    group,
		journal:  j,
		previews: previews{seed: maphash.MakeSeed()},
		deciding: semaphore.NewWeighted(exclusive),
	}
}

// A Cursor is how far the deduper has come.
type Cursor struct {
	Place      journal.Place
	Duplicates uint64
	Sinks      []string // whose records before Place have verdicts; nil: it is not known, as in format 1
}

// encode writes the position, the count of duplicates, the number of sinks and their names.
func (c *Cursor) encode() []byte {
	b := wire.Uints(nil, c.Place.Position, c.Duplicates, uint64(len(c.Sinks)))
	for _, name := range c.Sinks {
		b = wire.Bytes(b, name)
	}
	return b
}

// Cursor returns the cursor of the last commit.
func (d *Deduper) Cursor() Cursor {
	r := wire.Reader{Rest: d.journal.Note(cursorNote)}
	c := Cursor{Place: journal.Place{Position: r.Uint()}, Duplicates: r.Uint()}
	if r.More() {
		c.Sinks = []string{}
		for n := r.Uint(); n > 0 && !r.Bad; n-- {
			c.Sinks = append(c.Sinks, r.Text())
		}
	}
	return c
}

// Serves reports whether dedupe has stood before a destination.
func (c Cursor) Serves(destination string) bool {
	return slices.Contains(c.Sinks, destination) || (c.Sinks == nil && c.Place.Position > 0)
}

// Follow returns c as it stands for the sinks whose cursors are given, in a journal that ends at
// head. It passes what no sink needs, and goes back for the backlog of one that was no sink before.
func (c Cursor) Follow(sinks map[string]uint64, head uint64) Cursor {
	next := c
	behind := head
	next.Sinks = make([]string, 0, len(sinks))
	for name, position := range sinks {
		if c.Sinks != nil && !slices.Contains(c.Sinks, name) && position < next.Place.Position {
			next.Place = journal.Place{Position: position}
		}
		next.Sinks = append(next.Sinks, name)
		behind = min(behind, position)
	}
	slices.Sort(next.Sinks)
	if next.Place.Position < behind {
		next.Place = journal.Place{Position: behind}
	}
	return next
}

// A Batch is the claims of some consecutive records.
type Batch struct {
	From   Cursor
	End    journal.Place
	Oldest time.Time // when the first of them was accepted

	claims []dedupe.Claim
	routed []journal.Entry // the entries that have claims, with only their places and routes
	linked []journal.Entry // those with claims that may have a source, without their bodies
}

// destinations returns where the record with the i'th claim goes.
func (b *Batch) destinations(i int) []string {
	position := b.claims[i].Token.Position
	k := sort.Search(len(b.routed), func(k int) bool { return b.routed[k].Place.Position > position })
	e := &b.routed[k-1]
	return routing.DestinationsOf(e, int(position-e.Place.Position))
}

// Read returns the next batch of records, from a cursor up to a position, that are new to dedupe and
// are for one of the cursor's sinks.
func (d *Deduper) Read(from Cursor, to uint64) (*Batch, error) {
	b := &Batch{
		From:   from,
		End:    from.Place,
		claims: make([]dedupe.Claim, 0, min(to-from.Place.Position, batchCount+256)),
	}
	var unpacker envelope.Unpacker
	var routes []*journal.Route
	var opened []dedupe.Claim
	size := 0
	duplicates := d.set(dedupe.Duplicate, "").Reader()
	for e, err := range d.journal.Scan(from.Place, to) {
		if err != nil {
			return nil, err
		}
		if len(b.claims) >= batchCount || size >= batchBytes {
			return b, nil
		}
		b.End = e.End()
		routes = routes[:0]
		for _, name := range from.Sinks {
			if route := e.Route(name); route != nil {
				routes = append(routes, route)
			}
		}
		if len(routes) == 0 || !routing.MetaOf(e).NewToDedupe() {
			continue
		}
		claims := d.previews.take(e.Body)
		if claims == nil {
			envelopes, err := unpacker.Unpack(e.Body)
			if err != nil {
				return nil, err
			}
			opened = append(opened[:0], make([]dedupe.Claim, len(envelopes))...)
			claims = opened
			d.claimsOf(claims, envelopes)
		}
		size += envelope.Block(e.Body).Size()
		if b.Oldest.IsZero() {
			b.Oldest = e.Time
		}
		b.routed = append(b.routed, journal.Entry{Place: e.Place, Routes: e.Routes})
		lineages := routing.LineagesOf(e)
		if len(e.Meta) > 0 {
			b.linked = append(
				b.linked,
				journal.Entry{Count: e.Count, Routes: e.Routes, Meta: slices.Clone(e.Meta), Place: e.Place},
			)
		}
		for i, claim := range claims {
			position := e.Place.Position + uint64(i)
			if position < from.Place.Position || claim.Key == (dedupe.Key{}) || duplicates.Has(position) ||
				!slices.ContainsFunc(routes, func(r *journal.Route) bool { return r.Has(i) }) {
				continue
			}
			claim.Token.Epoch = e.Epoch
			claim.Token.Position = position
			claim.Home = lineages.Home(i) + 1
			b.claims = append(b.claims, claim)
		}
	}
	b.End.Position = to
	return b, nil
}

// Decide gets the verdicts on a batch and commits them, given the count of duplicates so far. It
// returns the cursor after the batch.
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
		err = d.tie(ctx, b.claims, b.repeats(verdicts), overrides)
	}
	if err != nil {
		return Cursor{}, err
	}

	type set struct {
		verdict dedupe.Verdict
		sink    string
	}
	sets := map[set][]uint64{}
	delivered := map[int]bool{}
	for _, o := range overrides {
		s := set{o.verdict, o.sink}
		sets[s] = append(sets[s], b.claims[o.index].Token.Position)
		delivered[o.index] = delivered[o.index] || o.verdict == dedupe.Deliver
	}
	next := Cursor{b.End, duplicates, b.From.Sinks}
	for i, verdict := range verdicts {
		s := (set{verdict: verdict})
		if verdict != dedupe.Deliver {
			sets[s] = append(sets[s], b.claims[i].Token.Position)
			if verdict == dedupe.Duplicate && !delivered[i] {
				next.Duplicates++
			}
		}
	}

	d.noting.Lock()
	defer d.noting.Unlock()
	notes := journal.Notes{cursorNote: next.encode()}
	for s, positions := range sets {
		d.set(s.verdict, s.sink).Add(notes, positions)
	}
	repeatable := len(b.claims) == 0 || (len(sets) == 0 && !d.store.Traits().Shared)
	return next, d.journal.Append(journal.Commit{Notes: notes, Lazy: repeatable})
}

func (d *Deduper) ask(ctx context.Context, claims []dedupe.Claim) ([]dedupe.Verdict, error) {
	if len(claims) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return d.store.Claim(ctx, claims, d.mine())
}

// mine returns a test of whether a token names a record of the journal.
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
		claims[i] = dedupe.NewClaim(d.group, c.Envelope, takeoverID(c.Epoch), c.Claim-1)
		claims[i].Home = c.Home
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
	return verdicts, d.tie(ctx, claims, repeats, overrides)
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

// A Record is a message and where its claim was made.
type Record struct {
	*envelope.Envelope
	routing.Lineage
}
