package sites

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// maxSpans limits how many ranges of the journal with expiring messages a fleet remembers. At the limit, each pair of
// neighbouring ranges is merged.
const maxSpans = 8192

// An expiryIndex says where in the journal a fleet has messages with an expiry time, and when to read them. The index
// is only in memory, so the node reads the backlog once after each start to rebuild it.
type expiryIndex struct {
	spans     []span        // the ranges of the journal that have expiring messages, in order
	at        journal.Place // the index has seen the entries before this place
	absent    int           // how many sites were disconnected at the last search for expired messages
	doublings int           // a new range covers up to 2 to the power of this many journal entries
}

// A span is a part of the journal that has messages with an expiry.
type span struct {
	from    journal.Place
	to      uint64
	entries int // how many journal entries in the span have a message with an expiry

	first time.Time // the earliest expiry time of the span's messages
	next  time.Time // when to search this range for expired messages again; zero means never
	// lacks is not zero if an expired broadcast in the span was left queued, because its dead letters did not fit. It
	// is the smallest number of free bytes that would let such a broadcast be parked.
	lacks int64
}

// earlier returns the earlier of two times. A zero time means never, so the other time is returned.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// smaller returns the smaller of two sizes. A zero size means not set, so the other size is returned.
func smaller(a, b int64) int64 {
	if a == 0 || b == 0 {
		return a + b
	}
	return min(a, b)
}

// expiryOf returns when a message expires, or the zero time if it never expires.
func expiryOf(m *envelope.Envelope) time.Time {
	if m.ExpiresIn <= 0 {
		return time.Time{}
	}
	return m.Born().Add(m.ExpiresIn)
}

func (s *span) due(now time.Time, spare int64) bool {
	return (!s.next.IsZero() && !now.Before(s.next)) || (s.lacks > 0 && s.lacks <= spare)
}

func (s *span) join(later span) {
	s.to = later.to
	s.entries += later.entries
	s.first = earlier(s.first, later.first)
	s.next = earlier(s.next, later.next)
	s.lacks = smaller(s.lacks, later.lacks)
}

// add appends a range of the journal that has expiring messages to the index. The range must lie after all those that
// the index already has.
func (x *expiryIndex) add(s span) {
	if n := len(x.spans); n > 0 && x.spans[n-1].entries < 1<<x.doublings {
		x.spans[n-1].join(s)
		return
	}
	x.spans = append(x.spans, s)
	if len(x.spans) < maxSpans {
		return
	}
	var joined []span
	for pair := range slices.Chunk(x.spans, 2) {
		if len(pair) == 2 {
			pair[0].join(pair[1])
		}
		joined = append(joined, pair[0])
	}
	x.spans = joined
	x.doublings++
}

// dropBefore removes the records before a position from the index of expiring messages.
func (x *expiryIndex) dropBefore(position uint64) {
	x.spans = slices.DeleteFunc(x.spans, func(s span) bool { return s.to <= position })
	if len(x.spans) < maxSpans/8 {
		x.doublings = 0
	}
	if x.at.Position < position {
		x.at = journal.Place{Position: position}
	}
}

// reopenFrom makes the next search for expired messages check those at or after a position again, even if they expired
// long ago.
func (x *expiryIndex) reopenFrom(position uint64) {
	for i := range x.spans {
		if s := &x.spans[i]; s.to > position {
			s.next = s.first
		}
	}
}

// noteAbsent records how many sites are disconnected. If the number has fallen, it makes FindExpired check again the
// expired broadcasts that were left queued for lack of room. Fewer sites need fewer dead letters, which may now fit.
func (x *expiryIndex) noteAbsent(sites int) {
	for i := range x.spans {
		if s := &x.spans[i]; s.lacks > 0 && sites < x.absent {
			s.next = s.first
		}
	}
	x.absent = sites
}

// next returns the earliest time at which a range of the journal must be searched for expired messages again, or the
// zero time if none must.
func (x *expiryIndex) next() (next time.Time) {
	for i := range x.spans {
		next = earlier(next, x.spans[i].next)
	}
	return next
}

// indexExpiries adds the entries up to the journal's end to the fleet's index of expiring messages.
func (f *Fleet) indexExpiries(ctx context.Context) error {
	x := &f.expiry
	head := f.dir.Messages.Head().Position
	var unpacker envelope.Unpacker
	for e, err := range f.expiringEntries(ctx, x.at, head) {
		if err != nil {
			return err
		}
		envelopes, err := unpacker.Unpack(e.Body)
		if err != nil {
			return err
		}
		var first time.Time
		for i := range envelopes {
			first = earlier(first, expiryOf(&envelopes[i]))
		}
		x.at = e.End()
		x.add(span{from: e.Place, to: x.at.Position, entries: 1, first: first, next: first})
	}
	if x.at.Position < head {
		x.at = journal.Place{Position: head}
	}
	return nil
}

// expiringEntries yields the journal entries in [from, to) that have both a record of the fleet and a message with an
// expiry time.
func (f *Fleet) expiringEntries(ctx context.Context, from journal.Place, to uint64) iter.Seq2[*journal.Entry, error] {
	isOwn := func(r journal.Route) bool { return routing.Owner(r.Destination) == f.name }
	return func(yield func(*journal.Entry, error) bool) {
		if from.Position >= to {
			return
		}
		for e, err := range f.dir.Messages.ScanRoutes(from, to, f.name, routing.Addressed(f.name), routing.Requeues) {
			if err := cmp.Or(err, ctx.Err()); err != nil {
				yield(nil, err)
				return
			}
			if routing.MetaOf(e).Has(routing.Expiring) && slices.ContainsFunc(e.Routes, isOwn) && !yield(e, nil) {
				return
			}
		}
	}
}
