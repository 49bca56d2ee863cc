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

// retention remembers when each destination's cursor passed where, so that storage.retain counts
// from a message's delivery.
type retention map[string][]checkpoint

// A checkpoint says that a cursor had reached a position by some time.
type checkpoint struct {
	position uint64
	time     time.Time
}

// released notes where a destination's cursor is, and returns where it was an age ago. What an
// earlier run delivered is as old as its segment, and those before the position old are old enough.
//
// A cursor's last checkpoint in each segment is exact. The others are an age/64 apart.
func (r retention) released(
	destination string,
	cursor, old uint64,
	now time.Time,
	age time.Duration,
	segments []journal.Segment,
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

// crosses reports whether a finished segment ends after one position and by another.
func crosses(segments []journal.Segment, from, to uint64) bool {
	finished := segments[:max(len(segments)-1, 0)]
	return slices.ContainsFunc(finished, func(s journal.Segment) bool { return from < s.End && s.End <= to })
}

// keepOnly forgets the destinations and sites that are gone.
func (r retention) keepOnly(present map[string]*hold) {
	maps.DeleteFunc(r, func(name string, _ []checkpoint) bool { return present[name] == nil })
}

// lateEnds are the records that were settled long after they were sent, so that storage.retain can
// count from then. A restart forgets them.
type lateEnds struct {
	mu sync.Mutex
	by map[string][]lateEnd
}

// A lateEnd is the records that were settled within one sixteenth of storage.retain.
type lateEnd struct {
	until time.Time
	positions.Bitmap
}

// Retain says that some of a destination's forwarded records have just been settled. It never blocks.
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

// retain has a destination's hold keep the records that were settled within an age.
func (l *lateEnds) retain(destination string, h *hold, age time.Duration) {
	h.keeps() // first, or one that is settled meanwhile would be in neither
	l.mu.Lock()
	defer l.mu.Unlock()
	l.by[destination] = slices.DeleteFunc(l.by[destination], func(e lateEnd) bool { return time.Since(e.until) >= age })
	for i := range l.by[destination] {
		h.kept.AddAll(&l.by[destination][i].Bitmap)
	}
}

// keepOnly forgets the destinations and sites that are gone.
func (l *lateEnds) keepOnly(present map[string]*hold) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.by, func(name string, _ []lateEnd) bool { return present[name] == nil })
}
