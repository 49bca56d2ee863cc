package deduper

import (
	"slices"

	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
)

// A Cursor is how far the deduper has come.
type Cursor struct {
	Place      journal.Place
	Duplicates uint64
	// Sinks are the sinks whose records before Place all have verdicts. Sinks is nil if the cursor comes from a
	// data directory of format 1.
	Sinks []string
}

// encode writes the position, the count of duplicates, the number of sinks and their names.
func (c *Cursor) encode() []byte {
	b := wire.Uints(nil, c.Place.Position, c.Duplicates, uint64(len(c.Sinks)))
	for _, name := range c.Sinks {
		b = wire.Bytes(b, name)
	}
	return b
}

// Cursor returns the cursor of the last commit.
func (d *Deduper) Cursor() Cursor {
	r := wire.Reader{Rest: d.journal.Note(notekey.DedupeCursor)}
	c := Cursor{Place: journal.Place{Position: r.Uint()}, Duplicates: r.Uint()}
	if r.More() {
		c.Sinks = []string{}
		for n := r.Uint(); n > 0 && !r.Bad; n-- {
			c.Sinks = append(c.Sinks, r.Text())
		}
	}
	return c
}

// Follow returns the cursor for the sinks that the node has now. sinks holds each sink's own position, and head is
// the journal's end.
//
// The cursor goes back for the backlog of a new sink. It goes forward over records that every sink has passed.
func (c Cursor) Follow(sinks map[string]uint64, head uint64) Cursor {
	next := c
	slowest := head
	next.Sinks = make([]string, 0, len(sinks))
	for name, position := range sinks {
		if c.Sinks != nil && !slices.Contains(c.Sinks, name) && position < next.Place.Position {
			next.Place = journal.Place{Position: position}
		}
		next.Sinks = append(next.Sinks, name)
		slowest = min(slowest, position)
	}
	slices.Sort(next.Sinks)
	if next.Place.Position < slowest {
		next.Place = journal.Place{Position: slowest}
	}
	return next
}
