package parked

import (
	"context"
	"iter"
	"slices"

	"github.com/relay/relay/internal/store/routing"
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
	p.full = len(p.slots) > 0 && p.limit.Bytes > 0 && p.bytes > uint64(p.limit.Bytes)
	if !p.full {
		p.slots = append(p.slots, s)
		p.full = len(p.slots) == p.limit.Count
	}
	return !p.full
}

// read returns the messages that choose picks, given the time.
func (s *Store) read(
	ctx context.Context,
	limit Limit,
	choose func(*index, *pick, tick),
) (messages iter.Seq[Message], err error) {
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
			if r.State == Dead {
				r.Died = Moment(r.due)
			}
			r.Due = now.time(r.due)
			r.Since = now.time(r.since)
			if !yield(r.Message) {
				return
			}
		}
	}, err
}

// Ripe returns the delayed and contested messages that are due: earliest first, then by Ref.
func (s *Store) Ripe(dest string, limit Limit) ([]Message, error) {
	messages, err := s.read(context.Background(), limit, func(x *index, p *pick, now tick) {
		for due, ref := range x.walk(destinationID(dest), ripening, 0, 0) {
			if due > now || !p.add(x.slot(ref)) {
				return
			}
		}
	})
	return slices.Collect(messages), err
}

// Ready returns the messages in a state, Retrying or Behind, that a webhook may call now: those that
// are due and are in no queue or head one, longest ready first. For Behind, any room that is left
// goes to the unbroken runs of Behind messages that follow them, one from each queue in turn.
//
// It leaves out a message for which skip is true, and the rest of its queue. skip may be nil, and
// must not call the store.
func (s *Store) Ready(dest string, state State, limit Limit, skip func(ref uint64) bool) ([]Message, error) {
	wanted := func(s slot) bool { return skip == nil || !skip(s.ref) }
	heads, _ := (&slot{standing: standing{state: state}}).ready()
	messages, err := s.read(context.Background(), limit, func(x *index, p *pick, now tick) {
		for at, ref := range x.walk(destinationID(dest), heads, 0, 0) {
			if head := x.slot(ref); at > now || (wanted(head) && !p.add(head)) {
				break
			}
		}
		for i := 0; state == Behind && i < len(p.slots) && !p.full; i++ {
			if ahead := &p.slots[i]; ahead.keyed {
				if follower := x.slot(x.next(ahead.queue, ahead.ref)); follower.state == Behind && wanted(follower) {
					p.add(follower)
				}
			}
		}
	})
	return slices.Collect(messages), err
}

// Lineages returns the Home and Claim of the first messages from a Home on, whose destination and state match.
func (s *Store) Lineages(ctx context.Context, from uint64, match Match, most int) (found []routing.Lineage, err error) {
	lists := s.lists(match)
	if len(lists) == 0 {
		return nil, nil
	}
	err = s.withIndex(ctx, func(x *index) error {
		found = nil
		for ref := range x.merge(lists, Cursor{Home: from}) {
			at := x.slot(ref)
			found = append(found, routing.Lineage{Home: at.home, Claim: at.claim})
			if len(found) == most {
				break
			}
		}
		return nil
	})
	return found, err
}

// Pending reports whether each message is still there, and is no dead letter.
func (s *Store) Pending(ctx context.Context, refs []uint64) ([]bool, error) {
	pending := make([]bool, len(refs))
	if len(refs) == 0 {
		return pending, nil
	}
	return pending, s.withIndex(ctx, func(x *index) error {
		for i, ref := range refs {
			at := x.slot(ref)
			pending[i] = at.ref != 0 && at.state != Dead
		}
		return nil
	})
}

// Now returns a moment that no dead letter so far died after, and every later one will.
func (s *Store) Now(ctx context.Context) (now Moment, err error) {
	err = s.withIndex(ctx, func(*index) error {
		now = Moment(s.clock.read().tick)
		s.clock.reach(tick(now) + 1)
		return nil
	})
	return now, err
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
