package queue

import (
	"cmp"
	"context"
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// ReleaseDiscarded tells dedupe of the records that a link has discarded, if it has just become a sink. Their
// claims would otherwise make a duplicate of a message that was discarded and sent again.
func (s *Set) ReleaseDiscarded(ctx context.Context, q *Queue) error {
	c := s.deduper.Cursor()
	if lost := c.Sinks == nil &&
		s.damagedAt == s.dir.Messages.Head().Position; lost ||
		c.Serves(q.name) { // a start must not need Redis
		return nil
	}
	if err := s.releaseEnded(ctx, q); err != nil || q.loadTallies().skipped.Count == 0 {
		return err
	}
	// Those that were sent again may have had their verdict already, for another sink.
	withheld := s.deduper.Withheld()
	withheld.RemoveBefore(q.Unsettled())
	return q.eachRecord(ctx, withheld, func(records []deduper.Record) error {
		at := make([]uint64, len(records))
		for i, r := range records {
			at[i] = r.Claim - 1
		}
		_, err := s.deduper.Redecide(ctx, q.name, records, at)
		return err
	})
}

// releaseEnded releases the skipped records, but for those whose messages still wait. A copy of one of
// those is a duplicate.
func (s *Set) releaseEnded(ctx context.Context, q *Queue) error {
	skipped := q.Skipped().Load()
	if skipped.Empty() {
		return nil
	}
	waiting, err := q.waitingHomes(ctx)
	if err != nil {
		return err
	}
	return q.eachRecord(ctx, skipped, func(records []deduper.Record) error {
		return s.deduper.Release(
			ctx,
			q.name,
			slices.DeleteFunc(records, func(r deduper.Record) bool { return waiting.Has(r.Home) }),
		)
	})
}

// waitingHomes returns the Home of each message that is parked, or was and is now queued again.
func (q *Queue) waitingHomes(ctx context.Context) (*positions.Bitmap, error) {
	homes := &positions.Bitmap{}
	skipped := q.Skipped().Reader()
	for m, err := range q.dir.Parked.Scan(ctx, parked.Cursor{}, parked.Only(q.name)) {
		if err != nil {
			return nil, err
		}
		homes.Add(m.Home)
	}
	for e, err := range q.scan(nil, journal.Place{Position: q.Unsettled()}, q.dir.Messages.Head().Position) {
		err = cmp.Or(err, ctx.Err())
		if err != nil {
			return nil, err
		}
		route := q.Route(e)
		lineages := routing.LineagesOf(e)
		if route == nil || !routing.MetaOf(e).Has(routing.Requeued) {
			continue
		}
		for i := range e.Count {
			if route.Has(i) && !skipped.Has(e.Place.Position+uint64(i)) {
				homes.Add(lineages.At(i, true).Home)
			}
		}
	}
	return homes, nil
}

// eachRecord shows the queue's records at some positions to visit, an entry at a time.
func (q *Queue) eachRecord(ctx context.Context, wanted *positions.Bitmap, visit func([]deduper.Record) error) error {
	for e, err := range q.entries(ctx, wanted) {
		if err != nil {
			return err
		}
		envelopes, err := envelope.Block(e.Body).Unpack(nil)
		if err != nil {
			return err
		}
		var records []deduper.Record
		route := q.Route(e)
		lineages := routing.LineagesOf(e)
		for i := range envelopes {
			if route.Has(i) && wanted.Has(e.Place.Position+uint64(i)) {
				records = append(records, deduper.Record{Envelope: &envelopes[i], Lineage: lineages.At(i, true)})
			}
		}
		if err := visit(records); err != nil {
			return err
		}
	}
	return nil
}
