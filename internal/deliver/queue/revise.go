package queue

import (
	"context"
	"time"

	"github.com/relay/relay/internal/store/parked"
)

// Each shows the parked messages that match to visit, in order of Home and in batches that fit one commit.
func (s *Set) Each(
	ctx context.Context,
	from parked.Cursor,
	match parked.Match,
	pick func(*parked.Message) bool,
	visit func([]parked.Message) error,
) error {
	if err := s.finishRequeue(); err != nil {
		return err
	}
	var batch []parked.Message
	limit := s.Limit()
	bytes := 0
	for m, err := range s.dir.Parked.Scan(ctx, from, match) {
		if err != nil {
			return err
		}
		if !pick(&m) {
			continue
		}
		m.Envelope = m.Clone() // or a few would keep all their neighbours in memory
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

// revise gives a queue's parked messages in one state the dispositions that as returns.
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

// EndTimers makes a queue's retrying messages due now, but for those that are leased.
func (s *Set) EndTimers(ctx context.Context, q *Queue, leased map[uint64]bool) error {
	pick := func(m *parked.Message) bool { return !leased[m.Ref] && m.Due.After(time.Now()) }
	return s.revise(ctx, q, parked.Retrying, pick, func(m parked.Message) parked.Message { return m })
}

// StopRetries applies stop_when to a queue's retrying messages, but for those that are leased.
func (s *Set) StopRetries(ctx context.Context, q *Queue, leased map[uint64]bool, holdKey bool) error {
	pick := func(m *parked.Message) bool { return !leased[m.Ref] }
	return s.revise(ctx, q, parked.Retrying, pick, func(m parked.Message) parked.Message {
		dead := Stopped(m.Error)
		dead.Keyed = m.Keyed && holdKey
		return dead
	})
}

// FreeKeys has a queue's dead letters let go of their keys.
func (s *Set) FreeKeys(ctx context.Context, q *Queue) error {
	return s.revise(
		ctx,
		q,
		parked.Dead,
		func(m *parked.Message) bool { return m.Keyed },
		func(m parked.Message) parked.Message {
			m.Keyed = false
			return m
		},
	)
}
