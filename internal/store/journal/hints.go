package journal

import (
	"slices"
	"sort"
)

const (
	maxHints  = 1024
	hintEvery = 32 << 10 // the least distance between two hints, in bytes
)

// hints are the places of some recent entries, in order. With a hint, a scan from a recent position need not read the
// segment from its start.
type hints []Place

func (hs *hints) add(p Place) {
	if n := len(*hs); n > 0 && (*hs)[n-1].Segment == p.Segment && p.Offset-(*hs)[n-1].Offset < hintEvery {
		return
	}
	if len(*hs) == maxHints {
		*hs = slices.Delete(*hs, 0, maxHints/2)
	}
	*hs = append(*hs, p)
}

// hint returns a place from which to start reading for a position. It has the file offset of the nearest remembered
// entry at or before that position, if there is such an entry.
func (j *Journal) hint(position uint64) (p Place) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if i := sort.Search(len(j.hints), func(i int) bool { return j.hints[i].Position > position }); i > 0 {
		p = j.hints[i-1]
	}
	p.Position = position
	return p
}
