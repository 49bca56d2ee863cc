package deduper

import (
	"slices"

	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
)

// A Cursor says how far in the journal the records have been checked for duplicates.
type Cursor struct {
	Place      journal.Place
	Duplicates uint64
	// Sinks lists the sinks for which every record before Place has been checked. Sinks is nil if the cursor comes from
	// a data directory in version 1 of the storage format.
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

// Cursor returns the cursor that was last committed to the journal.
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

// Follow returns the cursor, adjusted for the sinks that the node has now. sinks holds each sink's position in the
// journal, and head is the journal's end.
//
// The cursor moves back to the start of a new sink's backlog, so that those records are checked. It moves forward over
// records that every sink has passed.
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
