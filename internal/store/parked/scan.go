package parked

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/relay/relay/internal/store/routing"
)

// A scan or a compaction reads at most this many parked messages, and this many bytes, each time that it locks the
// store.
const (
	stepCount = 1024
	stepBytes = 1 << 20
)

// before reports whether a scan of the parked messages reaches this cursor earlier than the other cursor.
func (c Cursor) before(other Cursor) bool {
	return cmp.Or(cmp.Compare(c.Home, other.Home), cmp.Compare(c.Ref, other.Ref)) < 0
}

// A Match picks messages by their destination and state. A nil Match picks all
// messages.
type Match func(dest string, s State) bool

// Only returns a Match for one destination's messages in the given states. With no
// states, it matches every state.
func Only(dest string, states ...State) Match {
	return func(d string, s State) bool { return d == dest && (len(states) == 0 || slices.Contains(states, s)) }
}

// Scan yields the matching messages, starting at the cursor from. They are sorted by Home (where each message was first
// stored), and then by Ref. The loop's body may call the store. Messages added after the scan began are left out. Scan
// reads about a thousand messages ahead, so a yielded message may not show a recent change. An error ends the scan.
func (s *Store) Scan(ctx context.Context, from Cursor, match Match) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		s.awaitCounters()
		from := from
		last := s.journal.Head().Position
		more := true
		for more {
			messages, err := s.scanStep(ctx, from, match)
			if err != nil {
				yield(Message{}, err)
				return
			}
			more = false
			for m := range messages {
				from = Cursor{m.Home, m.Ref + 1}
				more = true
				if m.Ref <= last && !yield(m, nil) {
					return
				}
			}
		}
	}
}

// scanStep returns the next few messages of a scan.
func (s *Store) scanStep(ctx context.Context, from Cursor, match Match) (iter.Seq[Message], error) {
	// Damage may have destroyed the stored counts of messages. Wait for the index's rebuild, which corrects them.
	if s.journal.RecoveredPastDamage() {
		if err := s.withIndex(ctx, func(*index) error { return nil }); err != nil {
			return nil, err
		}
	}
	lists := s.lists(match)
	if len(lists) == 0 {
		return slices.Values([]Message{}), nil
	}
	var listed uint64
	for _, l := range lists {
		listed += l.length
	}
	return s.read(ctx, Limit{stepCount, stepBytes}, func(x *index, p *pick, _ tick) {
		p.slots = make([]slot, 0, min(listed, stepCount))
		for ref := range x.merge(lists, from) {
			if !p.add(x.slot(ref)) {
				return
			}
		}
	})
}

// A listReader reads, in order, the index's list of one destination's messages in one state.
type listReader struct {
	destination uint64
	list        list
	length      uint64 // how many messages the list had when the reader was made
	at          Cursor // the reader's current message; Ref is zero at the end of the list
}

// lists returns a reader of the parked messages for each destination and state that the filter accepts. It leaves out
// those with no message.
func (s *Store) lists(match Match) (readers []listReader) {
	for dest, a := range s.accounts() {
		for state := range states {
			if a.count[state] > 0 && (match == nil || match(dest, state)) {
				reader := listReader{destination: destinationID(dest), list: state, length: a.count[state]}
				readers = append(readers, reader)
			}
		}
	}
	return readers
}

func (r *listReader) seek(x *index, from Cursor) {
	r.at = Cursor{}
	for home, ref := range x.walk(r.destination, r.list, uint64(from.Home), from.Ref) {
		r.at = Cursor{routing.Location(home), ref}
		return
	}
}

// merge yields the ids of the parked messages on several sorted lists. They are sorted by where each message was first
// stored, and then by id.
func (x *index) merge(readers []listReader, from Cursor) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for i := range readers {
			readers[i].seek(x, from)
		}
		for {
			var least *listReader
			for i := range readers {
				r := &readers[i]
				if r.at.Ref != 0 && (least == nil || r.at.before(least.at)) {
					least = r
				}
			}
			if least == nil || !yield(least.at.Ref) {
				return
			}
			least.seek(x, Cursor{least.at.Home, least.at.Ref + 1})
		}
	}
}
