package queue

import (
	"cmp"
	"context"
	"hash/maphash"
	"maps"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// MaxKeys bounds the keys whose newest unsettled record a Latest knows. The records of any others are all sent.
const MaxKeys = 100_000

// maxFleetKeys bounds those of all the sites of one destination.
const maxFleetKeys = 4 * MaxKeys

// A Latest supersedes each of a link's waiting messages by the next of its origin, topic and key. It is
// for the goroutine that moves the cursor.
type Latest struct {
	q       *Queue
	seeds   [2]maphash.Seed
	newest  map[[2]uint64]keyed
	at      journal.Place // it has seen the records before it
	sweptAt uint64
	counted int // of its keys, in its fleet's
}

// keyed is all that it takes to skip a record without reading it again.
type keyed struct {
	position uint64
	bytes    uint32
	source   routing.Source
	accepted int64 // by its origin, in Unix milliseconds
}

// olderThan reports whether k's message is certainly older than one that came here after it. On a link
// it may not be: a resend, a replay or a second way here can bring an old message late. Of two from
// one millisecond, as in a batch, only the order on their origin's own lane tells.
func (k keyed) olderThan(m *envelope.Envelope, from routing.Source) bool {
	inOrder := from.Lane == k.source.Lane && m.Hops() <= 1 && !m.Replay && !m.Late
	return from.Lane == 0 || m.Time.UnixMilli() > k.accepted || (m.Time.UnixMilli() == k.accepted && inOrder)
}

// Latest returns an index that has seen no unsettled record yet.
func (q *Queue) Latest() *Latest {
	return &Latest{
		q:      q,
		seeds:  [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		newest: map[[2]uint64]keyed{},
		at:     journal.Place{Position: q.Unsettled()},
	}
}

// Position returns the position before which every record has superseded its elders.
func (l *Latest) Position() uint64 { return l.at.Position }

// Trim forgets the keys if all their records are settled.
func (l *Latest) Trim() {
	if unsettled := l.q.Unsettled(); unsettled >= l.at.Position {
		l.Close()
		l.at = journal.Place{Position: unsettled}
	}
}

// Close gives back the index's memory.
func (l *Latest) Close() {
	if len(l.newest) > 0 {
		l.newest = map[[2]uint64]keyed{}
		l.count()
	}
}

// count returns the keys of all the sites, if it is a site's.
func (l *Latest) count() (all int64) {
	if site := l.q.site; site != nil {
		all = site.fleet.keys.Add(int64(len(l.newest) - l.counted))
		l.counted = len(l.newest)
	}
	return all
}

// Advance looks at the records up to a position, or as many as one commit can supersede. Those before
// sent may be on their way, and those before doubt may have arrived. One that has been sent is only marked, so
// that it is never sent again after the newer one.
func (l *Latest) Advance(ctx context.Context, to, sent, doubt uint64) (superseded int, err error) {
	q := l.q
	view := q.view(q.Skipped().Reader(), nil)
	at := l.at
	var change Change
	var outdated envelope.Runs
	var unpacker envelope.Unpacker
	undo := map[[2]uint64]keyed{}
	for e, err := range q.scan(nil, at, to) {
		var envelopes []envelope.Envelope
		route := (*journal.Route)(nil)
		if err == nil {
			route = q.Route(e)
			at = e.End()
			if route == nil || routing.MetaOf(e).Has(routing.Requeued) { // an operator's replay is neither old nor new
				continue
			}
			envelopes, err = unpacker.Unpack(e.Body)
		}
		if err != nil || ctx.Err() != nil {
			maps.Copy(l.newest, undo)
			return 0, cmp.Or(err, ctx.Err())
		}
		lineages := routing.LineagesOf(e)
		for i := range envelopes {
			m := &envelopes[i]
			position := e.Place.Position + uint64(i)
			if m.Key == "" || !route.Has(i) || position < l.at.Position || view.skipped.Has(position) ||
				view.done.Has(position) {
				continue
			}
			key := l.key(m)
			old, known := l.newest[key]
			if !known && !l.hasRoom(position) {
				continue
			}
			if known && !old.olderThan(m, lineages.Source(i)) && (!q.Finished(old.position) || q.isHeld(old.position)) {
				continue
			}
			if _, saved := undo[key]; known && !saved {
				undo[key] = old
			}
			l.newest[key] = keyed{position, uint32(len(m.Data)), lineages.Source(i), m.Time.UnixMilli()}
			switch {
			case !known || old.position >= position:
			case old.position >= sent && view.State(old.position, routing.Meta{}) == Queued:
				change.supersede(old)
				change.InDoubt = change.InDoubt || old.position < doubt
			default:
				outdated = outdated.Add(old.position, old.position+1)
			}
		}
		if len(change.positions)+len(outdated) >= 1<<16 {
			to = at.Position
			break
		}
	}
	if err := q.Commit(ctx, &change); err != nil {
		maps.Copy(l.newest, undo)
		return 0, err
	}
	l.at = at
	if at.Position < to {
		l.at = journal.Place{Position: to}
	}
	q.noteSuperseded(change.positions, outdated)
	return len(change.positions), nil
}

func (l *Latest) key(m *envelope.Envelope) [2]uint64 {
	name := [4]string{m.Origin, m.Topic, m.Key}
	if l.q.site == nil { // a message for one site must not supersede what others wait for
		name[3] = m.To
	}
	return [2]uint64{maphash.Comparable(l.seeds[0], name), maphash.Comparable(l.seeds[1], name)}
}

// hasRoom forgets the settled records once the index is full, but not so often that this takes over.
func (l *Latest) hasRoom(position uint64) bool {
	if len(l.newest) >= MaxKeys && position >= l.sweptAt+MaxKeys/4 {
		l.sweptAt = position
		view := l.q.Snapshot(nil)
		maps.DeleteFunc(l.newest, func(_ [2]uint64, k keyed) bool {
			s := view.State(k.position, routing.Meta{})
			return s != Queued && s != Forwarded
		})
	}
	return len(l.newest) < MaxKeys && l.count() < maxFleetKeys
}

func (c *Change) supersede(k keyed) {
	c.positions = append(c.positions, k.position)
	c.tallies.skipped = c.tallies.skipped.Plus(journal.Tally{Count: 1, Bytes: uint64(k.bytes)})
	c.tallies.superseded++
	c.tell(&routing.Lineage{Source: k.source}, envelope.Superseded)
}

func (q *Queue) noteSuperseded(skipped []uint64, outdated envelope.Runs) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, p := range skipped {
		q.farEnds.Set(envelope.Run{First: p, End: p + 1}, envelope.Superseded)
	}
	for p := range outdated.All() {
		if !q.finished(p) || q.held(p) {
			q.outdated.Add(p)
		}
	}
	q.changed = q.changed || len(skipped)+len(outdated) > 0
}

func (q *Queue) isHeld(position uint64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.held(position)
}

func (f *forwarded) held(position uint64) bool {
	for _, m := range f.holdings {
		if m.At(position) != envelope.Unsaid {
			return true
		}
	}
	return false
}

// dropOutdated ends the missing records that a newer one has superseded.
func (q *Queue) dropOutdated(ctx context.Context) error {
	news := &positions.Map{}
	q.mu.Lock()
	for r, s := range positions.Spans(positions.Everywhere, q.layers()...) {
		if s.Missing() {
			for p := range q.outdated.Reader().All(r.First, r.End) {
				news.Set(envelope.Run{First: p, End: p + 1}, envelope.Superseded)
			}
		}
	}
	q.mu.Unlock()
	return q.settle(ctx, news)
}
