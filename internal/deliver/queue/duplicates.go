package queue

import (
	"context"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
)

// tie makes a duplicate's receipt wait for the record whose claim it met, unless that is settled.
func (q *Queue) tie(duplicates []routing.Source, claims []uint64) {
	var aliases []receipts.Alias
	var sources routing.Sources
	doubted := q.dir.ClaimsInDoubt()
	for i, s := range duplicates {
		// In the order in which a record moves: see Audit.
		if claims[i] < doubted || !q.Finished(claims[i]) || q.ParksAny() || q.RequeuedAhead() {
			aliases = receipts.AddAlias(aliases, s, claims[i])
			sources.Add(s)
		}
	}
	q.tracker.Owe(receipts.Duplicates(q.name), sources)
	q.tracker.Tie(receipts.Duplicates(q.name), aliases)
}

// ParksAny reports whether any message is parked, or is a dead letter.
func (q *Queue) ParksAny() bool {
	s := q.Parked()
	return s.Pending()+s.Count[parked.Dead] > 0
}

// FollowDuplicates gives each duplicate that tie has noted the state of the record whose claim it met.
func (q *Queue) FollowDuplicates(ctx context.Context) error {
	party := receipts.Duplicates(q.name)
	aliases := q.tracker.Aliases(party)
	q.dir.ClaimsInDoubt()
	if len(aliases) == 0 { // which notes new damage before the head moves on
		return nil
	}
	// The queue comes first, as in Audit.
	states := &positions.Map{}
	open := &positions.Bitmap{}
	q.mu.Lock()
	for _, a := range aliases {
		r := a.Locals()
		for p := max(r.First, q.progress.Cursor.Position); p < r.End && !q.done.Empty(); p++ {
			if q.done.Has(p) {
				open.Add(p)
			}
		}
		open.AddRun(envelope.Run{First: r.First, End: min(r.End, q.progress.Cursor.Position)})
	}
	q.mu.Unlock()
	if open.Empty() {
		return nil
	}
	requeuedTo := q.lastRequeue()
	requeued := q.RequeuedAhead()
	for m, err := range q.dir.Parked.Scan(ctx, parked.Cursor{}, parked.Only(q.name)) {
		if err != nil {
			return err
		}
		if m.Claim != 0 && open.Has(m.Claim-1) {
			states.Set(envelope.Run{First: m.Claim - 1, End: m.Claim}, stateOf(&m))
		}
	}
	if !requeued && requeuedTo == q.lastRequeue() { // or one that is not parked may be queued again
		doubted := q.dir.ClaimsInDoubt()
		for _, a := range aliases {
			end := envelope.Delivered
			if a.Local < doubted {
				end = envelope.Lost
			}
			for p := range open.Reader().All(a.Local, a.Locals().End) {
				if states.At(p) == envelope.Unsaid {
					states.Set(envelope.Run{First: p, End: p + 1}, end)
				}
			}
		}
	}
	q.tracker.UpdateAliased(party, states)
	return nil
}
