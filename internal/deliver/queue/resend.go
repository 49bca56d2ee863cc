package queue

import (
	"context"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// Resent is what came of a Resend.
type Resent struct {
	Queued uint64
	Gone   uint64 // records that were dropped or damaged, and that no other relay has for this one
}

// Resend moves the cursor back to the forwarded records that are missing, and queues those alone. The
// caller has taken a new lane, and saves and syncs both before it sends.
func (q *Queue) Resend(ctx context.Context) (resent Resent, err error) {
	defer q.dir.Pin()()
	q.settling.Lock()
	defer q.settling.Unlock()
	if err := q.dropOutdated(ctx); err != nil {
		return resent, err
	}
	missing := q.missing()
	wanted := &positions.Bitmap{}
	missing.AddTo(wanted)
	found, tally, err := q.find(ctx, wanted)
	if err != nil {
		return resent, err
	}

	gone := missing.Clone()
	for _, r := range found {
		gone.Set(r, envelope.Unsaid)
	}
	elsewhere := q.tracker.UpdateAliased(q.name, gone) // their senders have them still
	resent = Resent{tally.Count, gone.Count(nil) - min(gone.Count(nil), elsewhere)}

	q.mu.Lock()
	defer q.mu.Unlock()
	for r := range positions.Spans(positions.Everywhere, missing) {
		for _, m := range q.holdings {
			m.Set(r, envelope.Unsaid)
		}
	}
	for r := range positions.Spans(positions.Everywhere, gone) {
		q.lost.RemoveRun(r)
		q.outdated.RemoveRun(r)
	}
	for _, r := range found {
		q.again.AddRun(r)
	}
	p := &q.progress
	q.changed = true
	p.Finished = p.Finished.Minus(tally)
	if len(found) > 0 && found[0].First < p.Cursor.Position {
		p.SentTo = max(p.SentTo, p.Cursor.Position)
		if q.site != nil {
			q.site.sifted = Cursor{}
		}
		p.Cursor.Place = journal.Place{Position: found[0].First}
		p.Cursor.Routed = 0
	}
	return resent, nil
}

// find returns those of some positions whose records are still there, and their tally.
func (q *Queue) find(
	ctx context.Context,
	wanted *positions.Bitmap,
) (found envelope.Runs, tally journal.Tally, err error) {
	var unpacker envelope.Unpacker
	for e, err := range q.entries(ctx, wanted) {
		if err != nil {
			return nil, tally, err
		}
		route := q.Route(e)
		first := e.Place.Position
		end := e.End().Position
		if len(route.Mask) == 0 && wanted.Reader().Count(first, end) == e.Count {
			found = found.Add(first, end)
			tally = tally.Plus(route.Tally)
			continue
		}
		envelopes, err := unpacker.Unpack(e.Body)
		if err != nil {
			return nil, tally, err
		}
		for p := range wanted.Reader().All(first, end) {
			if route.Has(int(p - first)) {
				found = found.Add(p, p+1)
				tally = tally.Plus(routing.Tally(&envelopes[p-first]))
			}
		}
	}
	return found, tally, nil
}

// missing returns the forwarded records that their receivers no longer have.
func (q *Queue) missing() *positions.Map {
	q.mu.Lock()
	defer q.mu.Unlock()
	missing := &positions.Map{}
	for r, s := range positions.Spans(positions.Everywhere, q.layers()...) {
		if s.Missing() {
			missing.Set(r, s)
		}
	}
	return missing
}
