package queue

import (
	"cmp"
	"context"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
)

// RecheckEvery is how often a copy that waits on another node's claim gets a new verdict.
const RecheckEvery = 2 * time.Second

// Due is what came of one call to RequeueDue.
type Due struct {
	Found     int   // how many parked messages were due
	DedupeErr error // why the copies that wait on a claim got no verdict
}

// RequeueDue requeues the next of a queue's parked messages whose time has come. Only a webhook or an inbox retries
// straight from the parked store. For any other destination, set retries to requeue its retrying messages too.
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

// recheck gets new verdicts for the messages that wait on a claim. It returns the messages that may
// go on, and puts what becomes of the others in change. While dedupe fails, they wait on.
func (s *Set) recheck(
	ctx context.Context,
	q *Queue,
	messages []parked.Message,
	change *Change,
) (rest []parked.Message, err error) {
	copies := contested(messages)
	if copies == nil {
		return messages, nil
	}
	verdicts, err := s.deduper.Recheck(ctx, q.name, copies)
	for i := range messages {
		m := &messages[i]
		verdict := dedupe.Deliver
		if m.State == parked.Contested {
			verdict = dedupe.Contested
			if err == nil {
				verdict = verdicts[0]
				verdicts = verdicts[1:]
			}
		}
		switch verdict {
		case dedupe.Contested:
			change.Update(m, parked.Message{State: parked.Contested, Wait: RecheckEvery})
		case dedupe.Conflict:
			change.Update(m, conflict())
		case dedupe.Duplicate:
			change.duplicate(m)
		default:
			rest = append(rest, *m)
		}
	}
	return rest, err
}

// Redecide gets new verdicts, where they lie, for the copies that a change found no room to park. Each sink
// parks its own, so a full node may have room for none of them, and they hold up all that would make some.
func (s *Set) Redecide(ctx context.Context, q *Queue, refused *Change) error {
	copies := contested(refused.parked.Add)
	if copies == nil {
		return nil
	}
	var positions []uint64
	for i, position := range refused.skipped { // a sink's change parks every record that it skips
		if refused.parked.Add[i].State == parked.Contested {
			positions = append(positions, position)
		}
	}
	duplicates, err := s.deduper.Redecide(ctx, q.name, copies, positions)
	if err == nil && duplicates > 0 {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.progress.Duplicates += duplicates
		q.changed = true
	}
	return err
}

func contested(messages []parked.Message) (copies []deduper.Record) {
	for i := range messages {
		if m := &messages[i]; m.State == parked.Contested {
			copies = append(copies, deduper.Record{Envelope: &m.Envelope, Lineage: m.Lineage})
		}
	}
	return copies
}

// Reclaim makes a sink's parked messages wait for the nodes that have taken their claims over.
func (s *Set) Reclaim(ctx context.Context, q *Queue) error {
	match := parked.Only(q.name, parked.Delayed, parked.Retrying, parked.Behind)
	claimed := func(m *parked.Message) bool { return m.Claim != routing.Nowhere && !m.Replay && !m.Lost }
	return s.Each(ctx, parked.Cursor{}, match, claimed, func(batch []parked.Message) error {
		records := make([]deduper.Record, len(batch))
		for i := range batch {
			records[i] = deduper.Record{Envelope: &batch[i].Envelope, Lineage: batch[i].Lineage}
		}
		taken, err := s.deduper.TakenOver(ctx, records)
		var c Change
		for _, i := range taken {
			c.Update(&batch[i], parked.Message{State: parked.Contested})
		}
		return cmp.Or(err, q.Commit(ctx, &c))
	})
}
