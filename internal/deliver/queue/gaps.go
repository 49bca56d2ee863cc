package queue

import (
	"iter"
	"slices"
	"sync"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

const (
	gapEntries = 32  // a gap is remembered only if it has more entries than this
	maxGaps    = 256 // beyond this many gaps, the one that was found first is forgotten
)

// Gaps remembers long stretches of the journal that have no record for a destination, or for any of its sites. The
// sites' queues share it, so that only the first of them reads such a stretch. After a crash, thousands of cursors may
// lie before the same stretch. The zero value is ready to use, and it is safe for concurrent use.
type Gaps struct {
	mu    sync.Mutex
	known []gap
}

// A gap is a run of entries with consecutive positions.
type gap struct {
	first uint64        // the position of the first entry
	last  journal.Place // the place of the last entry
}

// A scanner yields the journal's entries from a place on.
type scanner func(from journal.Place) iter.Seq2[*journal.Entry, error]

// scan yields what read yields, but leaves out most entries of each known gap. It remembers the gaps that it finds.
func (g *Gaps) scan(destination string, from journal.Place, read scanner) iter.Seq2[*journal.Entry, error] {
	isWanted := func(route journal.Route) bool { return routing.Owner(route.Destination) == destination }
	return func(yield func(*journal.Entry, error) bool) {
		var current gap
		var entries int // how many entries of current have been read
		var next uint64 // the position that follows current
		endGap := func() {
			if entries > gapEntries {
				g.add(current)
			}
			entries = 0
		}
		defer endGap()

		at := from
		for jumped := true; jumped; {
			jumped = false
			for e, err := range read(at) {
				if !yield(e, err) || err != nil {
					return
				}
				if slices.ContainsFunc(e.Routes, isWanted) {
					endGap()
					continue
				}
				// The positions that read has left out may hold records for another site, so they end the gap.
				if entries == 0 || e.Place.Position != next {
					endGap()
					current.first = e.Place.Position
				}
				current.last = e.Place
				next = e.End().Position
				entries++
				if entries%gapEntries == 0 {
					at, jumped = g.endOf(next)
				}
				if jumped {
					next = at.Position
					break
				}
			}
		}
	}
}

// endOf returns the place of the last entry of the known gap that contains a position.
func (g *Gaps) endOf(position uint64) (last journal.Place, found bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, known := range g.known {
		if known.first <= position && position < known.last.Position {
			return known.last, true
		}
	}
	return journal.Place{}, false
}

// add remembers a gap, in place of the known gaps that it contains.
func (g *Gaps) add(found gap) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if slices.ContainsFunc(g.known, func(known gap) bool { return known.contains(found) }) {
		return
	}
	g.known = append(slices.DeleteFunc(g.known, found.contains), found)
	g.known = g.known[max(0, len(g.known)-maxGaps):]
}

func (g gap) contains(other gap) bool {
	return g.first <= other.first && other.last.Position <= g.last.Position
}
