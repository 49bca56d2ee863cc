package journal

import (
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
)

// An Entry is a run of records that are stored, checked and lost together.
type Entry struct {
	Count  int // of records; at least one
	Routes []Route
	Meta   []byte // the caller's, like Body
	Body   []byte
	Tags   []byte // a Tag for each record, or nil for Options.Tags to give them; a read does not return them

	// Set by the journal.
	Place Place // of its first record
	Epoch uint64
	Time  time.Time
	next  int64 // the offset of the frame after it
}

// End returns the place after e's last record.
func (e *Entry) End() Place {
	return Place{Position: e.Place.Position + uint64(e.Count), Segment: e.Place.Segment, Offset: e.next}
}

// Size returns the bytes that e takes in its segment.
func (e *Entry) Size() int64 { return e.next - e.Place.Offset }

// Route returns e's route to a destination, or nil.
func (e *Entry) Route(destination string) *Route {
	for i := range e.Routes {
		if e.Routes[i].Destination == destination {
			return &e.Routes[i]
		}
	}
	return nil
}

// A Place is a position, with a hint that saves a search for it.
type Place struct {
	Position uint64
	Segment  uint64 // the number of the segment that Offset is in; zero: no hint
	Offset   int64  // of a frame at or before Position
}

// A Route says which of an entry's records are for a destination.
type Route struct {
	Destination string
	Rule        uint64 // identifies the rule that chose them
	Mask        []byte // a bit for each record; empty: all of them
	Tally       Tally
	Before      Tally // set by the journal: all that earlier entries routed to the destination
}

// Has reports whether the entry's i'th record takes the route.
func (r *Route) Has(i int) bool {
	return len(r.Mask) == 0 || (i/8 < len(r.Mask) && r.Mask[i/8]&(1<<(i%8)) != 0)
}

// A Tally counts messages and their payloads' bytes. Running tallies give the size of a backlog
// without reading it.
type Tally struct{ Count, Bytes uint64 }

// Plus returns t + u.
func (t Tally) Plus(u Tally) Tally { return Tally{t.Count + u.Count, t.Bytes + u.Bytes} }

// Minus returns t - u, or zero where u is larger.
func (t Tally) Minus(u Tally) Tally {
	return Tally{t.Count - min(t.Count, u.Count), t.Bytes - min(t.Bytes, u.Bytes)}
}

// Weight estimates the bytes of t's messages with their ids and other fields, before compression.
func (t Tally) Weight() uint64 { return t.Bytes + 32*t.Count }

// Positions returns the positions of an entry's records.
func (e *Entry) Positions() envelope.Run {
	return envelope.Run{First: e.Place.Position, End: e.End().Position}
}

// appendPrefix appends all of an entry's payload but its body:
//
//	time (Unix ms), meta, number of routes, and for each:
//	destination, mask, rule, count, bytes, count before, bytes before
func (e *Entry) appendPrefix(dst []byte) []byte {
	dst = wire.Bytes(wire.Uints(dst, uint64(e.Time.UnixMilli())), e.Meta)
	dst = wire.Uints(dst, uint64(len(e.Routes)))
	for _, r := range e.Routes {
		dst = wire.Bytes(wire.Bytes(dst, r.Destination), r.Mask)
		dst = wire.Uints(dst, r.Rule, r.Tally.Count, r.Tally.Bytes, r.Before.Count, r.Before.Bytes)
	}
	return dst
}

func (f *frame) entry(segment uint64) Entry {
	r := wire.Reader{Rest: f.payload}
	e := Entry{
		Count: int(f.count), Place: Place{f.position, segment, f.offset}, Epoch: f.epoch, next: f.end(),
		Time: time.UnixMilli(int64(r.Uint())), Meta: r.Bytes(),
	}
	for n := r.Uint(); n > 0 && !r.Bad; n-- {
		e.Routes = append(e.Routes, Route{
			Destination: r.Text(), Mask: r.Bytes(), Rule: r.Uint(),
			Tally: Tally{r.Uint(), r.Uint()}, Before: Tally{r.Uint(), r.Uint()},
		})
	}
	e.Body = r.Rest
	return e
}
