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

// retention records, for each queue, when the cursor reached which position. With it, storage.retain counts from a
// message's delivery, and not from its arrival.
type retention map[string][]checkpoint

// A checkpoint says that a cursor had reached position no later than time.
type checkpoint struct {
	position uint64
	time     time.Time
}

// retainedFrom records where a destination's cursor is now. It returns where the cursor was age ago: the records from
// that position on must be retained.
//
// Nothing records when an earlier run delivered a message, so the time of its segment is used. The caller passes old,
// the position before which the segments are at least age old.
//
// To bound memory, checkpoints are about age/64 apart. But the checkpoint at which a cursor leaves a segment is always
// kept.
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

// crosses reports whether a finished segment ends after from, and at or before to.
func crosses(segments []journal.Segment, from, to uint64) bool {
	finished := segments[:max(len(segments)-1, 0)]
	return slices.ContainsFunc(finished, func(s journal.Segment) bool { return from < s.End && s.End <= to })
}

// keepOnly forgets the destinations and sites that are gone.
func (r retention) keepOnly(present map[string]*need) {
	maps.DeleteFunc(r, func(name string, _ []checkpoint) bool { return present[name] == nil })
}

// lateEnds are the forwarded records that were settled long after they were stored. With them, storage.retain counts
// from the receipt. They are only in memory, so a restart forgets them.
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

// retain adds to a destination's need the records that were settled less than age ago.
func (l *lateEnds) retain(destination string, n *need, age time.Duration) {
	// Load the queue's copies first. Otherwise a record that is settled in between would be neither a copy nor a late
	// end, and would be freed.
	n.keeps()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.by[destination] = slices.DeleteFunc(l.by[destination], func(e lateEnd) bool { return time.Since(e.until) >= age })
	for i := range l.by[destination] {
		n.kept.AddAll(&l.by[destination][i].Bitmap)
	}
}

// keepOnly forgets the destinations and sites that are gone.
func (l *lateEnds) keepOnly(present map[string]*need) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.by, func(name string, _ []lateEnd) bool { return present[name] == nil })
}
