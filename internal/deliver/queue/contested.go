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

// RecheckEvery is how often dedupe is asked again about a contested message: a message that waits because another node
// has claimed it.
const RecheckEvery = 2 * time.Second

// recheck asks dedupe again about those of the messages that are contested (another node has claimed them). It returns
// the messages that may be requeued. For each other message, it records in change that the message keeps waiting, is a
// duplicate, or becomes a dead letter. If dedupe fails, the contested messages keep waiting.
func (s *Set) recheck(
	ctx context.Context, q *Queue, messages []parked.Message, change *Change,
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

// Redecide asks dedupe again about contested records (records that another node has claimed) that stay in the queue,
// because there was no room to park them. refused is the change that tried to park the records.
//
// Each sink parks its own copy of a contested record, so a full node may have room for none of the copies. Without
// Redecide, those records would block the deliveries that could make room.
func (s *Set) Redecide(ctx context.Context, q *Queue, refused *Change) error {
	copies := contested(refused.parked.Add)
	if copies == nil {
		return nil
	}
	var positions []uint64
	// A sink parks every record that this change takes out of its queue. So the change's positions and its new parked
	// messages list the same records, in the same order.
	for i, position := range refused.skipped {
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

// Reclaim finds a sink's parked messages whose claims another node has taken over, and marks them as contested. Those
// messages then wait for the other node.
func (s *Set) Reclaim(ctx context.Context, q *Queue) error {
	match := parked.Only(q.name, parked.Delayed, parked.Retrying, parked.Behind)
	claimed := func(m *parked.Message) bool { return m.Claim != routing.Nowhere && !m.Replay && !m.Trail.Lost }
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
