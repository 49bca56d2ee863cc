package queue

import (
	"context"

	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
)

// Due is the result of moving one batch of parked messages that are due back to their queue.
type Due struct {
	Found     int   // how many parked messages were due
	DedupeErr error // if not nil, why dedupe could not decide again about the messages that another node has claimed
}

// RequeueDue moves one batch of a queue's parked messages that are due back to the journal.
//
// If retries is set, it also requeues the messages that wait for a retry, and the later messages of the same keys,
// which wait behind them. Set retries for every destination except a webhook or an inbox, because those two retry
// directly from the parked store.
func (s *Set) RequeueDue(ctx context.Context, q *Queue, retries bool) (r Due, err error) {
	if err := s.finishRequeue(); err != nil {
		return r, err
	}

	store := s.dir.Parked
	ripe, err := store.Ripe(q.name, s.Limit())
	for _, state := range []parked.State{parked.Retrying, parked.Behind} {
		if err == nil && len(ripe) == 0 && retries {
			ripe, err = store.Ready(q.name, state, s.Limit(), nil)
		}
	}
	if err != nil {
		return r, err
	}
	r.Found = len(ripe)

	var change Change
	ripe, r.DedupeErr = s.recheck(ctx, q, ripe, &change)
	stay, err := s.Requeue(ctx, ripe, func(m *parked.Message) routing.Flag {
		if m.State == parked.Contested {
			return 0
		}
		return routing.Served
	})
	if err != nil {
		return r, err
	}
	for _, m := range stay {
		change.Update(m, unrouted(&m.Envelope))
	}
	return r, q.Commit(ctx, &change)
}
