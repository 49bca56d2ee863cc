package forward

import (
	"context"
	"hash/maphash"
	"maps"
	"sync/atomic"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

const (
	// MaxKeys bounds the keys whose newest record a Latest knows. All records of any further keys are sent.
	MaxKeys = 100_000
	// maxSharedKeys bounds the keys of all the indexes that share a count, such as those of one destination's sites.
	maxSharedKeys = 4 * MaxKeys
	// maxSuperseded bounds the records that one call to Advance supersedes, give or take one entry's.
	maxSuperseded = 1 << 16
)

// A Latest is the index for `keep: latest`. It lets each of a link's messages supersede the one before with the same
// origin, topic and key. It is for the goroutine that moves the cursor.
type Latest struct {
	ledger  *Ledger
	seeds   [2]maphash.Seed
	newest  map[keyHash]keyed
	at      journal.Place // the index has seen the records before this place
	sweptAt uint64        // the position at which a full index last forgot its settled records

	shared  *atomic.Int64 // the keys of all the indexes that share this count
	counted int           // this index's part of shared
}

type keyHash [2]uint64

// keyed is all that it takes to skip a record without reading it again.
type keyed struct {
	position uint64
	bytes    uint32
	source   routing.Source
	accepted int64 // when its origin accepted it, in Unix milliseconds
}

// olderThan reports whether k's message is certainly older than a message that came here after it.
//
// A message from a link may be the older one: a resend, a replay or a second route can bring it late. If both were
// accepted in the same millisecond, as in a batch, only their order on their origin's own lane shows which is newer.
func (k keyed) olderThan(m *envelope.Envelope, from routing.Source) bool {
	inOrder := from.Lane == k.source.Lane && m.Trail.Hops() <= 1 && !m.Replay && !m.Trail.Late
	accepted := m.Time.UnixMilli()
	return from.Lane == 0 || accepted > k.accepted || (accepted == k.accepted && inOrder)
}

// NewLatest returns an index that has seen no unsettled record yet. It adds its keys to a count, which several
// indexes may share.
func NewLatest(l *Ledger, keys *atomic.Int64) *Latest {
	return &Latest{
		ledger: l,
		seeds:  [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		newest: map[keyHash]keyed{},
		at:     journal.Place{Position: l.FirstUnsettled()},
		shared: keys,
	}
}

// Position returns the position before which every record has superseded the earlier ones of its key.
func (x *Latest) Position() uint64 { return x.at.Position }

// Trim forgets the keys if all their records are settled.
func (x *Latest) Trim() {
	if unsettled := x.ledger.FirstUnsettled(); unsettled >= x.at.Position {
		x.Close()
		x.at = journal.Place{Position: unsettled}
	}
}

// Close forgets the keys, and takes them out of the shared count.
func (x *Latest) Close() {
	if len(x.newest) > 0 {
		x.newest = map[keyHash]keyed{}
		x.countKeys()
	}
}

// countKeys brings the shared count up to date, and returns it.
func (x *Latest) countKeys() int64 {
	all := x.shared.Add(int64(len(x.newest) - x.counted))
	x.counted = len(x.newest)
	return all
}

// An advance is what one call to Advance has found so far.
type advance struct {
	view     *queue.View
	sent     uint64 // the records before this position may be on their way
	doubt    uint64 // the records before this position may have arrived
	change   queue.Change
	outdated envelope.Runs     // the superseded records that have been sent
	undo     map[keyHash]keyed // the index's entries as they were before
}

// Advance reads the records up to a position, or as many as one commit can supersede. It returns how many queued
// records it has superseded.
//
// The records before sent may be on their way, and those before doubt may have arrived. A record that has been sent
// is only marked as outdated, so that it is never sent again after the newer one.
func (x *Latest) Advance(ctx context.Context, to, sent, doubt uint64) (superseded int, err error) {
	q := x.ledger.queue
	a := &advance{view: q.View(nil), sent: sent, doubt: doubt, undo: map[keyHash]keyed{}}
	end, err := x.scan(ctx, a, to)
	if err == nil {
		err = q.Commit(ctx, &a.change)
	}
	if err != nil {
		maps.Copy(x.newest, a.undo)
		return 0, err
	}
	x.at = end
	x.ledger.noteSuperseded(a.change.Skipped(), a.outdated)
	return len(a.change.Skipped()), nil
}

// scan adds the records up to a position to the index, and returns where it stopped.
func (x *Latest) scan(ctx context.Context, a *advance, to uint64) (end journal.Place, _ error) {
	routes := x.ledger.queue.Routes()
	end = x.at
	var unpacker envelope.Unpacker
	for e, err := range routes.Scan(ctx, x.at, to) {
		if err != nil {
			return end, err
		}
		end = e.End()
		route := routes.Of(e)
		if route == nil || routing.MetaOf(e).Has(routing.Requeued) { // An operator's replay is neither old nor new.
			continue
		}
		envelopes, err := unpacker.Unpack(e.Body)
		if err != nil {
			return end, err
		}
		lineages := routing.LineagesOf(e)
		for i := range envelopes {
			position := e.Place.Position + uint64(i)
			if envelopes[i].Key != "" && route.Has(i) && position >= x.at.Position && !a.view.Withdrawn(position) {
				x.add(a, &envelopes[i], position, lineages.Source(i))
			}
		}
		if len(a.change.Skipped())+len(a.outdated) >= maxSuperseded {
			return end, nil
		}
	}
	if end.Position < to {
		end = journal.Place{Position: to}
	}
	return end, nil
}

// add makes a record the newest of its key, unless the index has one that may be newer and is unsettled.
func (x *Latest) add(a *advance, m *envelope.Envelope, position uint64, source routing.Source) {
	key := x.hash(m)
	old, known := x.newest[key]
	if !known && !x.hasRoom(position) {
		return
	}
	if known && !old.olderThan(m, source) && x.ledger.isUnsettled(old.position) {
		return
	}
	x.newest[key] = keyed{position, uint32(len(m.Data)), source, m.Time.UnixMilli()}
	if !known {
		return
	}

	if _, saved := a.undo[key]; !saved {
		a.undo[key] = old
	}
	switch {
	case old.position >= position:
	case old.position >= a.sent && a.view.State(old.position, routing.Meta{}) == queue.Queued:
		a.change.Supersede(old.position, int(old.bytes), old.source)
		a.change.InDoubt = a.change.InDoubt || old.position < a.doubt
	default:
		a.outdated = a.outdated.Add(old.position, old.position+1)
	}
}

func (x *Latest) hash(m *envelope.Envelope) keyHash {
	name := [4]string{m.Origin, m.Topic, m.Key}
	// On a link that leads to several sites, a message for one must not supersede what the others wait for.
	if x.ledger.queue.Routes().Address == "" {
		name[3] = m.To
	}
	return keyHash{maphash.Comparable(x.seeds[0], name), maphash.Comparable(x.seeds[1], name)}
}

// hasRoom reports whether the index takes another key. A full index forgets its settled records first, but at most
// once in MaxKeys/4 positions.
func (x *Latest) hasRoom(position uint64) bool {
	if len(x.newest) >= MaxKeys && position >= x.sweptAt+MaxKeys/4 {
		x.sweptAt = position
		view := x.ledger.Snapshot(nil)
		maps.DeleteFunc(x.newest, func(_ keyHash, k keyed) bool {
			state := view.State(k.position, routing.Meta{})
			return state != Queued && state != Forwarded
		})
	}
	return len(x.newest) < MaxKeys && x.countKeys() < maxSharedKeys
}

// noteSuperseded takes the queued records that were skipped as superseded, and the sent ones that are outdated.
func (l *Ledger) noteSuperseded(skipped []uint64, outdated envelope.Runs) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range skipped {
		l.ends.Set(envelope.Run{First: p, End: p + 1}, envelope.Superseded)
		l.changed = true
	}
	for p := range outdated.All() {
		if !l.queue.Finished(p) || l.isForwarded(p) {
			l.outdated.Add(p)
			l.changed = true
		}
	}
}

// isUnsettled reports whether a record is forwarded, or the cursor has yet to pass it.
func (l *Ledger) isUnsettled(position uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.queue.Finished(position) || l.isForwarded(position)
}
