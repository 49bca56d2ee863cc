package parked

import (
	"context"
	"iter"
	"slices"
)

// A pick gathers slots up to a limit.
type pick struct {
	limit Limit
	slots []slot
	bytes uint64
	full  bool
}

// add takes s if it fits, and reports whether there may be room for more.
func (p *pick) add(s slot) bool {
	p.bytes += s.size
	if p.full = len(p.slots) > 0 && p.limit.Bytes > 0 && p.bytes > uint64(p.limit.Bytes); !p.full {
		p.slots = append(p.slots, s)
		p.full = len(p.slots) == p.limit.Count
	}
	return !p.full
}

// read returns the messages that choose picks, given the time.
func (s *Store) read(ctx context.Context, limit Limit, choose func(*index, *pick, tick)) (messages iter.Seq[Message], err error) {
	var records []record
	var now reading
	err = s.withIndex(ctx, func(x *index) (err error) {
		p := pick{limit: limit}
		now = s.clock.read()
		choose(x, &p, now.tick)
		records, err = s.fetch(p.slots)
		return err
	})
	return func(yield func(Message) bool) {
		for i := range records {
			r := &records[i]
			if r.Due, r.Since = now.time(r.due), now.time(r.since); !yield(r.Message) {
				return
			}
		}
	}, err
}

// Ripe returns the delayed and contested messages that are due: earliest first, then by Ref.
func (s *Store) Ripe(dest string, limit Limit) ([]Message, error) {
	messages, err := s.read(context.Background(), limit, func(x *index, p *pick, now tick) {
		for due, ref := range x.walk(destinationID(dest), ripening, 0) {
			if due > now || !p.add(x.slot(ref)) {
				return
			}
		}
	})
	return slices.Collect(messages), err
}

// Ready returns what a webhook may call now. First come, longest ready first, the messages that
// are in no queue or head one, and are Retrying and due, or Behind. Any room that is left goes to
// the unbroken runs of Behind messages that follow those heads, one from each queue in turn.
//
// It leaves out a message for which skip is true, and the rest of its queue. skip may be nil, and
// must not call the store.
func (s *Store) Ready(dest string, limit Limit, skip func(ref uint64, s State) bool) ([]Message, error) {
	wanted := func(s slot) bool { return skip == nil || !skip(s.ref, s.state) }
	messages, err := s.read(context.Background(), limit, func(x *index, p *pick, now tick) {
		for at, ref := range x.walk(destinationID(dest), callable, 0) {
			if head := x.slot(ref); at > now || (wanted(head) && !p.add(head)) {
				break
			}
		}
		for i := 0; i < len(p.slots) && !p.full; i++ {
			if ahead := &p.slots[i]; ahead.keyed {
				if follower := x.slot(x.next(ahead.queue, ahead.ref)); follower.state == Behind && wanted(follower) {
					p.add(follower)
				}
			}
		}
	})
	return slices.Collect(messages), err
}

// Unsettled returns, in order, the lowest Positions of the messages that are Delayed, Retrying or Behind.
func (s *Store) Unsettled(ctx context.Context, dest string, most int) (positions []uint64, err error) {
	err = s.withIndex(ctx, func(x *index) error {
		positions = nil
		for position := range x.walk(destinationID(dest), unsettled, 0) {
			if positions = append(positions, position); len(positions) == most {
				break
			}
		}
		return nil
	})
	return positions, err
}

// Holds reports whether each key's queue has a message. It does not block if dest has no keyed one.
func (s *Store) Holds(dest string, keys []Key) ([]bool, error) {
	held := make([]bool, len(keys))
	if len(keys) == 0 || s.accounts()[dest].keyed == 0 {
		return held, nil
	}
	return held, s.withIndex(context.Background(), func(x *index) error {
		for i, k := range keys {
			held[i] = x.next(queueOf(dest, k), 0) != 0
		}
		return nil
	})
}

// The most that Scan and Compact read in one turn.
const (
	stepCount = 1024
	stepBytes = 1 << 20
)

// Scan yields, in order of Ref, the messages after a Ref whose destination and state match. A nil
// match takes all. The loop may call the store: it sees no message added since it began, and may
// see one as it was up to a thousand messages earlier. An error is the last thing that it yields.
func (s *Store) Scan(ctx context.Context, after uint64, match func(dest string, s State) bool) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		for from, last := after, s.journal.Head().Position; from < last; {
			messages, err := s.scanStep(ctx, from, match)
			if err != nil {
				yield(Message{}, err)
				return
			}
			from = last
			for m := range messages {
				if from = m.Ref; from > last || !yield(m, nil) {
					return
				}
			}
		}
	}
}

// scanStep returns the next few messages of a scan.
func (s *Store) scanStep(ctx context.Context, after uint64, match func(string, State) bool) (iter.Seq[Message], error) {
	var matching []cursor
	for dest, a := range s.accounts() {
		for state := range states {
			if a.count[state] > 0 && (match == nil || match(dest, state)) {
				matching = append(matching, cursor{destination: destinationID(dest), list: state})
			}
		}
	}
	if len(matching) == 0 {
		return slices.Values([]Message{}), nil
	}
	return s.read(ctx, Limit{stepCount, stepBytes}, func(x *index, p *pick, _ tick) {
		p.slots = make([]slot, 0, stepCount)
		for ref := range x.merge(matching, after) {
			if !p.add(x.slot(ref)) {
				return
			}
		}
	})
}

// A cursor is a place on the list of a state.
type cursor struct {
	destination uint64
	list        list
	ref         uint64 // zero: at the end
}

func (c *cursor) advance(x *index, after uint64) {
	c.ref = 0
	for _, ref := range x.walk(c.destination, c.list, after+1) {
		c.ref = ref
		return
	}
}

// merge yields in order the refs after one, from the lists of several states.
func (x *index) merge(cursors []cursor, after uint64) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for i := range cursors {
			cursors[i].advance(x, after)
		}
		for {
			var least *cursor
			for i := range cursors {
				if c := &cursors[i]; c.ref != 0 && (least == nil || c.ref < least.ref) {
					least = c
				}
			}
			if least == nil || !yield(least.ref) {
				return
			}
			least.advance(x, least.ref)
		}
	}
}
