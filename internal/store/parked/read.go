package parked

import (
	"context"
	"iter"
	"slices"

	"github.com/relay/relay/internal/store/routing"
)

// A pick collects the parked messages that one read will return, until the read's limit on count or bytes is reached.
type pick struct {
	limit Limit
	slots []slot
	bytes uint64
	full  bool
}

// add adds s to p if the message fits within p's limit. It reports whether there may be room for more messages.
func (p *pick) add(s slot) bool {
	p.bytes += s.size
	p.full = len(p.slots) > 0 && p.limit.Bytes > 0 && p.bytes > uint64(p.limit.Bytes)
	if !p.full {
		p.slots = append(p.slots, s)
		p.full = len(p.slots) == p.limit.Count
	}
	return !p.full
}

// A chooser selects the parked messages that a read returns, by adding them to p. now is the time of the read.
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

// Ripe returns a destination's messages in the states Delayed and Contested whose due time has come. They are sorted by
// due time, and then by Ref.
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

// Ready returns a destination's messages that may be delivered now. state must be Retrying or Behind. A message may be
// delivered if it is due, and does not wait for an earlier message with its key. The message that has been ready
// longest comes first.
//
// For Behind, if the limit leaves room, Ready also returns the next Behind messages of the same keys. It takes one
// message from each key in turn.
//
// Ready leaves out a message for which skip returns true, and the later messages with the same key. skip may be nil,
// and must not call the store.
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

// Lineages returns, for each matching message, where it was first stored (Home) and which dedupe claim it has (Claim).
// The results are sorted by Home, starting at from. The parameter most limits their number.
func (s *Store) Lineages(
	ctx context.Context, from routing.Location, match Match, most int,
) (found []routing.Lineage, err error) {
	s.awaitCounters()
	if len(s.lists(match)) == 0 {
		return nil, nil
	}
	err = s.withIndex(ctx, func(x *index) error {
		found = nil
		// Look up the index's lists of matching messages again, now that the store is locked. Since the first look-up,
		// a commit may have moved a message to a list that was empty.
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

// Now returns the current time on the store's clock. Every existing dead letter has a Message.Died at or before this
// time. Every later dead letter will have a Died after this time.
func (s *Store) Now(ctx context.Context) (now Moment, err error) {
	err = s.withIndex(ctx, func(*index) error {
		now = Moment(s.clock.read().tick)
		s.clock.reach(tick(now) + 1)
		return nil
	})
	return now, err
}

// BlocksKeys reports, for each key, whether a message with that key is parked for dest, so that later messages with the
// key must wait. If no parked message of dest is Keyed, BlocksKeys answers without waiting for the index.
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
