package deduper

import (
	"slices"
	"sort"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// These constants limit the claims and the bytes of one batch. A batch ends with the journal entry that takes it past
// either limit.
const (
	batchCount = 4096
	batchBytes = 8 << 20
)

// A Batch is the claims of some consecutive records.
type Batch struct {
	From   Cursor
	End    journal.Place
	Oldest time.Time // when the first of the records was accepted

	claims []dedupe.Claim
	routed []journal.Entry // the journal entries whose records make claims; only their places and routes are kept
	linked []journal.Entry // those of the batch's entries that may have come from another relay, without bodies
}

// destinations returns where the record with the i'th claim goes.
func (b *Batch) destinations(i int) []string {
	position := b.claims[i].Token.Position
	k := sort.Search(len(b.routed), func(k int) bool { return b.routed[k].Place.Position > position })
	e := &b.routed[k-1]
	return routing.DestinationsOf(e, int(position-e.Place.Position))
}

// Read returns the next batch of claims to make. The batch starts at the given cursor, and ends at or before the
// position to. It covers the records that dedupe has not seen, and that go to one of the sinks that the cursor lists.
func (d *Deduper) Read(from Cursor, to uint64) (*Batch, error) {
	b := &Batch{
		From:   from,
		End:    from.Place,
		claims: make([]dedupe.Claim, 0, min(to-from.Place.Position, batchCount+256)),
	}
	r := batchReader{deduper: d, batch: b, duplicates: d.set(dedupe.Duplicate, "").Reader()}
	buffers := &journal.Buffers{OneEntry: true}
	defer buffers.Free()
	for e, err := range d.journal.ScanInto(buffers, from.Place, to) {
		if err != nil {
			return nil, err
		}
		if len(b.claims) >= batchCount || r.bytes >= batchBytes {
			return b, nil
		}
		if err := r.add(e); err != nil {
			return nil, err
		}
		b.End = e.End()
	}
	b.End.Position = to
	return b, nil
}

// A batchReader fills one batch.
type batchReader struct {
	deduper    *Deduper
	batch      *Batch
	duplicates *positions.Reader // the positions of known duplicates, which make no second claim
	bytes      int

	// These buffers are reused for each journal entry.
	unpacker envelope.Unpacker
	routes   []*journal.Route
	claims   []dedupe.Claim
}

// add adds the claims of an entry's records.
func (r *batchReader) add(e *journal.Entry) error {
	b := r.batch
	r.routes = r.routes[:0]
	for _, sink := range b.From.Sinks {
		if route := e.Route(sink); route != nil {
			r.routes = append(r.routes, route)
		}
	}
	if len(r.routes) == 0 || !routing.MetaOf(e).NewToDedupe() {
		return nil
	}
	claims, err := r.claimsOf(e.Body)
	if err != nil {
		return err
	}

	r.bytes += envelope.Block(e.Body).Size()
	if b.Oldest.IsZero() {
		b.Oldest = e.Time
	}
	for i := range e.Routes { // The batch outlasts the entry's memory.
		e.Routes[i].Mask = slices.Clone(e.Routes[i].Mask)
	}
	b.routed = append(b.routed, journal.Entry{Place: e.Place, Routes: e.Routes})
	if len(e.Meta) > 0 {
		bare := journal.Entry{Count: e.Count, Routes: e.Routes, Meta: slices.Clone(e.Meta), Place: e.Place}
		b.linked = append(b.linked, bare)
	}

	lineages := routing.LineagesOf(e)
	seizes := r.deduper.seizer()
	for i, claim := range claims {
		position := e.Place.Position + uint64(i)
		if position < b.From.Place.Position || claim.Key == (dedupe.Key{}) || r.duplicates.Has(position) {
			continue
		}
		if !slices.ContainsFunc(r.routes, func(route *journal.Route) bool { return route.Has(i) }) {
			continue
		}
		claim.Token.Epoch = e.Epoch
		claim.Token.Position = position
		claim.Home = uint64(lineages.Home(i))
		claim.Seizes = seizes(lineages.Source(i))
		b.claims = append(b.claims, claim)
	}
	return nil
}

// claimsOf returns a claim for each message of a block. The caller must fill in each claim's Token.Epoch and
// Token.Position. The result is valid until the next call.
func (r *batchReader) claimsOf(block envelope.Block) ([]dedupe.Claim, error) {
	if previewed := r.deduper.previews.take(block); previewed != nil {
		return previewed, nil
	}
	envelopes, err := r.unpacker.Unpack(block)
	if err != nil {
		return nil, err
	}
	r.claims = append(r.claims[:0], make([]dedupe.Claim, len(envelopes))...)
	r.deduper.claimsOf(r.claims, envelopes)
	return r.claims, nil
}
