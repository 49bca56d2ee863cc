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

// A chooser adds the slots that a read should return to a pick. now is the time of the read.
type chooser func(x *index, p *pick, now tick)

// read returns the messages that choose picks, up to a limit.
func (s *Store) read(ctx context.Context, limit Limit, choose chooser) (messages iter.Seq[Message], err error) {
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
			if r.Message.State == Dead {
				r.Message.Died = Moment(r.due)
			}
			r.Message.Due = now.time(r.due)
			r.Message.Since = now.time(r.since)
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

// Ready returns the messages in a state, Retrying or Behind, that may be delivered
// now, longest ready first. Those are the messages that are due, and are first in
// their key's queue or in no queue. For Behind, the rest of the limit is filled with
// the Behind messages that directly follow those, one from each queue in turn.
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

// Lineages returns the Home and the Claim of up to most matching messages, in the
// order of Home, starting at from.
func (s *Store) Lineages(
	ctx context.Context, from routing.Location, match Match, most int,
) (found []routing.Lineage, err error) {
	if len(s.lists(match)) == 0 {
		return nil, nil
	}
	err = s.withIndex(ctx, func(x *index) error {
		found = nil
		// The lists are chosen again, because a commit may have moved a message to one that was empty.
		for ref := range x.merge(s.lists(match), Cursor{Home: from}) {
			at := x.slot(ref)
			found = append(found, routing.Lineage{Home: routing.Location(at.home), Claim: routing.Location(at.claim)})
			if len(found) == most {
				break
			}
		}
		return nil
	})
	return found, err
}

// Pending reports, for each ref, whether the message is still parked and is not a dead
// letter.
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

// Now returns a moment that divides the dead letters: those so far have a Died at or
// before it, and every later one will have a Died after it.
func (s *Store) Now(ctx context.Context) (now Moment, err error) {
	err = s.withIndex(ctx, func(*index) error {
		now = Moment(s.clock.read().tick)
		s.clock.reach(tick(now) + 1)
		return nil
	})
	return now, err
}

// BlocksKeys reports, for each key, whether a parked message blocks it. If dest has no
// keyed message, it answers without waiting for the index.
func (s *Store) BlocksKeys(dest string, keys []Key) ([]bool, error) {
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
