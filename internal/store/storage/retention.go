package storage

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
)

// retention records, for each queue, when its cursor (its saved position in the journal) reached which position. So the
// time storage.retain can be counted from a message's delivery, and not from its arrival.
type retention map[string][]checkpoint

// A checkpoint says that a queue had come as far as a position in the journal, at or before a time.
type checkpoint struct {
	position uint64
	time     time.Time
}

// retainedFrom records cursor, the position that a destination's queue has now reached. It returns the position that
// the queue had reached at the time now minus age. The records from that position on must be retained.
//
// The delivery times from before the last restart are not known, so the times of the segments are used instead. For
// this the caller passes old: all segments before that position are at least as old as age.
//
// To bound memory, the recorded checkpoints are about age/64 apart. But the checkpoint at which a queue leaves a
// segment is always kept.
func (r retention) retainedFrom(
	destination string, cursor, old uint64, now time.Time, age time.Duration, segments []journal.Segment,
) uint64 {
	points := r[destination]
	if points == nil {
		points = []checkpoint{{min(cursor, old), now.Add(-age)}}
	}
	if n := len(points); points[n-1].position != cursor {
		if n > 2 && now.Sub(points[n-2].time) < age/64 &&
			!crosses(segments, points[n-2].position, points[n-1].position) {
			points = points[:n-1]
		}
		points = append(points, checkpoint{cursor, now})
	}
	for len(points) > 1 && now.Sub(points[1].time) >= age {
		points = points[1:]
	}
	r[destination] = points
	return min(points[0].position, cursor)
}

// crosses reports whether any segment, except the newest, ends in the range of positions (from, to].
func crosses(segments []journal.Segment, from, to uint64) bool {
	finished := segments[:max(len(segments)-1, 0)]
	return slices.ContainsFunc(finished, func(s journal.Segment) bool { return from < s.End && s.End <= to })
}

// keepOnly deletes the data of every destination and site that is not in present.
func (r retention) keepOnly(present map[string]*need) {
	maps.DeleteFunc(r, func(name string, _ []checkpoint) bool { return present[name] == nil })
}

// lateEnds are the forwarded records that were settled long after they were stored. They are tracked so that the time
// storage.retain counts from the arrival of their receipt. They are only in memory, so a restart forgets them.
type lateEnds struct {
	mu sync.Mutex
	by map[string][]lateEnd
}

// A lateEnd is the records that were settled in one period, which is a sixteenth of storage.retain long.
type lateEnd struct {
	until time.Time // the end of the period
	positions.Bitmap
}

// Retain records that some of a destination's forwarded records have just been settled, so that they are kept for
// storage.retain from now. It never blocks.
func (d *Dir) Retain(destination string, settled envelope.Runs) {
	step := d.Limits().Retain / 16
	if len(settled) == 0 || step == 0 {
		return
	}
	if settled[0].First >= d.olderThan(d.Messages.Segments(), step) {
		return
	}

	l := &d.lateEnds
	l.mu.Lock()
	defer l.mu.Unlock()
	ends := l.by[destination]
	if n := len(ends); n == 0 || time.Now().After(ends[n-1].until) {
		ends = append(ends, lateEnd{until: time.Now().Add(step)})
	}
	for _, r := range settled {
		ends[len(ends)-1].AddRun(r)
	}
	l.by[destination] = ends
}

// retain adds the recently settled forwarded records to the records that a destination needs, so that they are not
// freed yet. age says how recently they must have been settled.
func (l *lateEnds) retain(destination string, n *need, age time.Duration) {
	// Load the queue's copies of forwarded messages before reading the list of recently settled records. A record that
	// is settled moves from the copies to that list. In the opposite order, such a record could be missed in both
	// places, and be freed too early.
	n.keeps()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.by[destination] = slices.DeleteFunc(l.by[destination], func(e lateEnd) bool { return time.Since(e.until) >= age })
	for i := range l.by[destination] {
		n.kept.AddAll(&l.by[destination][i].Bitmap)
	}
}

// keepOnly deletes the data of every destination and site that is not in present.
func (l *lateEnds) keepOnly(present map[string]*need) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.by, func(name string, _ []lateEnd) bool { return present[name] == nil })
}
