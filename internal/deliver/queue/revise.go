package queue

import (
	"context"
	"iter"
	"time"

	"github.com/relay/relay/internal/store/parked"
)

// Scan is like parked.Store.Scan, but leaves out the messages that are already back in the journal.
func (s *Set) Scan(ctx context.Context, from parked.Cursor, match parked.Match) iter.Seq2[parked.Message, error] {
	return func(yield func(parked.Message, error) bool) {
		if err := s.finishRequeue(); err != nil {
			yield(parked.Message{}, err)
			return
		}
		s.dir.Parked.Scan(ctx, from, match)(yield)
	}
}

// Each calls visit with the parked messages that pass both of the given filters, starting at the given cursor. The
// messages come in the order in which they were first stored, in batches that each fit in one commit.
func (s *Set) Each(
	ctx context.Context,
	from parked.Cursor,
	match parked.Match,
	pick func(*parked.Message) bool,
	visit func([]parked.Message) error,
) error {
	var batch []parked.Message
	limit := s.Limit()
	bytes := 0
	for m, err := range s.Scan(ctx, from, match) {
		if err != nil {
			return err
		}
		if !pick(&m) {
			continue
		}
		// Copy the message. Otherwise it would keep its whole block of parked messages in memory.
		m.Envelope = m.Clone()
		batch = append(batch, m)
		bytes += len(m.Data)
		if len(batch) >= limit.Count || bytes >= limit.Bytes {
			if err := visit(batch); err != nil {
				return err
			}
			batch = nil
			bytes = 0
		}
	}
	if batch == nil {
		return nil
	}
	return visit(batch)
}

// revise updates the messages that a queue has parked in one state, and for which pick returns true. The function "as"
// returns each message's new state, reason and due time.
func (s *Set) revise(
	ctx context.Context,
	q *Queue,
	state parked.State,
	pick func(*parked.Message) bool,
	as func(parked.Message) parked.Message,
) error {
	return s.Each(ctx, parked.Cursor{}, parked.Only(q.name, state), pick, func(batch []parked.Message) error {
		var c Change
		for i := range batch {
			c.Update(&batch[i], as(batch[i]))
		}
		return q.Commit(ctx, &c)
	})
}

// EndTimers makes a queue's retrying messages due now. It does not change the messages that an inbox's workers hold:
// leased has their ids in the parked store.
func (s *Set) EndTimers(ctx context.Context, q *Queue, leased map[uint64]bool) error {
	pick := func(m *parked.Message) bool { return !leased[m.Ref] && m.Due.After(time.Now()) }
	return s.revise(ctx, q, parked.Retrying, pick, func(m parked.Message) parked.Message { return m })
}

// StopRetries turns a queue's retrying messages into dead letters, because the destination's stop_when condition is
// true. It does not change the messages whose ids in the parked store are in leased. If blockKey is set, a dead letter
// keeps blocking later messages with its key.
func (s *Set) StopRetries(ctx context.Context, q *Queue, leased map[uint64]bool, blockKey bool) error {
	pick := func(m *parked.Message) bool { return !leased[m.Ref] }
	return s.revise(ctx, q, parked.Retrying, pick, func(m parked.Message) parked.Message {
		dead := Stopped(m.Error)
		dead.Keyed = m.Keyed && blockKey
		return dead
	})
}

// FreeKeys stops a queue's dead letters from blocking later messages with the same key.
func (s *Set) FreeKeys(ctx context.Context, q *Queue) error {
	pick := func(m *parked.Message) bool { return m.Keyed }
	return s.revise(ctx, q, parked.Dead, pick, func(m parked.Message) parked.Message {
		m.Keyed = false
		return m
	})
}
