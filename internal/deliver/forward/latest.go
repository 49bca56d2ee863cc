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
	// MaxKeys is the largest number of keys that `keep: latest` tracks for one link. For any further key, no record is
	// superseded, so all its records are sent.
	MaxKeys = 100_000
	// maxSharedKeys limits the total number of keys that `keep: latest` tracks for several links together, such as the
	// links to one destination's sites.
	maxSharedKeys = 4 * MaxKeys
	// maxSuperseded limits how many records `keep: latest` supersedes in one commit. The limit may be exceeded by the
	// records of one journal entry.
	maxSuperseded = 1 << 16
)

// A Latest is the index for `keep: latest`: it knows the newest record of each key. With it, each of a link's messages
// supersedes the previous message that has the same origin, topic and key. Only the goroutine that moves the queue's
// cursor may use it.
type Latest struct {
	ledger  *Ledger
	seeds   [2]maphash.Seed
	newest  map[keyHash]keyed
	at      journal.Place // the index has seen the records before this place
	sweptAt uint64        // the position at which the keys of settled records were last removed from the index

	shared  *atomic.Int64 // the total number of keys in all the indexes that share this counter
	counted int           // how many keys this index has added to the total that it shares with other indexes
}

type keyHash [2]uint64

// keyed describes the newest record of a key. It has all the data needed to supersede the record without reading the
// record again.
type keyed struct {
	position uint64
	bytes    uint32
	source   routing.Source
	accepted int64 // when the message was accepted by its origin, in Unix milliseconds
}

// olderThan reports whether a key's newest known record is certainly older than the message m, which reached this node
// later. from is m's lane and position at its sender.
//
// A message that arrives later over a link may still be the older one, because of a resend, a replay or a second path.
// So the times at which the origin accepted the two messages are compared. If both times are the same millisecond, as
// in a batch, m counts as newer only if both came in order, directly from their origin, on the same lane.
//
// A copy that replaces a lost one is never newer. If it comes from a source, it has the time of its second reading.
func (k keyed) olderThan(m *envelope.Envelope, from routing.Source) bool {
	inOrder := from.Lane == k.source.Lane && m.Trail.Hops() <= 1 && !m.Replay && !m.Trail.Late
	accepted := m.Time.UnixMilli()
	newer := accepted > k.accepted || (accepted == k.accepted && inOrder)
	return from.Lane == 0 || (newer && !m.Trail.Lost)
}

// NewLatest returns an empty index, which starts at the ledger's first unsettled record. The index adds its number of
// keys to the counter keys, which several indexes may share.
func NewLatest(l *Ledger, keys *atomic.Int64) *Latest {
	return &Latest{
		ledger: l,
		seeds:  [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		newest: map[keyHash]keyed{},
		at:     journal.Place{Position: l.FirstUnsettled()},
		shared: keys,
	}
}

// Position returns how far the index for `keep: latest` has read the journal. Each record before that position has
// already superseded the earlier records of its key.
func (x *Latest) Position() uint64 { return x.at.Position }

// Trim empties the index for `keep: latest` if all the records that the index has read are settled.
func (x *Latest) Trim() {
	if unsettled := x.ledger.FirstUnsettled(); unsettled >= x.at.Position {
		x.Close()
		x.at = journal.Place{Position: unsettled}
	}
}

// Close empties the index, and subtracts its keys from the counter that it shares with other indexes.
func (x *Latest) Close() {
	if len(x.newest) > 0 {
		x.newest = map[keyHash]keyed{}
		x.countKeys()
	}
}

// countKeys updates the shared counter with this index's current number of keys, and returns the counter's new value.
func (x *Latest) countKeys() int64 {
	all := x.shared.Add(int64(len(x.newest) - x.counted))
	x.counted = len(x.newest)
	return all
}

// An advance is what one pass of `keep: latest` over new records has found so far.
type advance struct {
	view     *queue.View
	sent     uint64 // the records before this position may be in a send that is in progress
	doubt    uint64 // the receiver may already have the records before this position
	change   queue.Change
	outdated envelope.Runs     // the records that have a newer record of their key, but were already sent
	undo     map[keyHash]keyed // the old values of the changed index entries, to restore after an error
}

// Advance adds the records to the index, up to the given position, and supersedes the older records of their keys. It
// stops early if it has found as many records as one commit may supersede. It returns how many queued records it has
// superseded.
//
// The records before the position sent may be in a send that is in progress. The receiver may already have the records
// before the position doubt. A record that has been sent is not superseded, but only marked as outdated, so that it is
// never sent again after the newer record.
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

// scan adds the records up to a position to the index of each key's newest record, and returns where it stopped.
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
		if route == nil || routing.MetaOf(e).Has(routing.Requeued) { // A replay neither supersedes nor is superseded.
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

// add makes a record the newest of its key, and supersedes the key's previous record. It does nothing if the previous
// record is unsettled and may really be newer, or if the key is new and the index is full.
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
	// Compare the times of two messages only if the same relay stored both first. Relays that share a source have one
	// origin, and each gives a message the time at which it read the message. A relay that takes over may read an old
	// message last.
	name := [5]string{m.Origin, m.Topic, m.Key, m.Trail.First()}
	// On a link that leads to several sites, a message for one site must not supersede a message for other sites. So
	// the address is part of the key.
	if x.ledger.queue.Routes().Address == "" {
		name[4] = m.To
	}
	return keyHash{maphash.Comparable(x.seeds[0], name), maphash.Comparable(x.seeds[1], name)}
}

// hasRoom reports whether the index has room for another key. A full index first removes the keys whose records are
// settled, but at most once in every MaxKeys/4 journal positions.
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

// noteSuperseded records in the ledger what `keep: latest` has found. skipped has the queued records that were
// superseded. outdated has the records that have a newer record of their key, but were already sent.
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

// isUnsettled reports whether a record is forwarded and not settled, or is still ahead of the queue's cursor and not
// finished.
func (l *Ledger) isUnsettled(position uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.queue.Finished(position) || l.isForwarded(position)
}
