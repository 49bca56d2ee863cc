package journal

import (
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
)

// An Entry is a group of consecutive records that are stored together, under one checksum. Damage to an entry loses all
// its records.
type Entry struct {
	Count  int // the number of records; at least one
	Routes []Route
	Meta   []byte // the caller's metadata; the journal does not look inside
	Body   []byte // the caller's records; the journal does not look inside

	// Tags has a Tag (a short hash for Find) for each record. If Tags is nil when the entry is written, Options.Tags
	// computes the tags. An entry that is read from the journal has nil Tags.
	Tags []byte

	// The journal sets the fields below.
	Place Place // the place of the first record
	Epoch uint64
	Time  time.Time
	next  int64 // the offset of the next frame in the segment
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

// A Place is a position, with a hint of where the position lies on disk. The hint saves a search.
type Place struct {
	Position uint64
	Segment  uint64 // the number of the segment that Offset is in; zero means that there is no hint
	Offset   int64  // the file offset of a frame at or before Position
}

// A Route says which of an entry's records are for a destination.
type Route struct {
	Destination string
	Rule        uint64 // identifies the routing rule that chose the records
	// Mask has one bit for each record, set if the record is for Destination. An empty Mask means all records.
	Mask   []byte
	Tally  Tally
	Before Tally // the total that earlier entries routed to the destination; set by the journal
}

// Has reports whether the entry's i'th record is for the route's destination.
func (r *Route) Has(i int) bool {
	return len(r.Mask) == 0 || (i/8 < len(r.Mask) && r.Mask[i/8]&(1<<(i%8)) != 0)
}

// Positions returns the positions of an entry's records.
func (e *Entry) Positions() envelope.Run {
	return envelope.Run{First: e.Place.Position, End: e.End().Position}
}

// appendPrefix appends the part of an entry's payload that comes before the body:
//
//	time (Unix ms), meta, number of routes, and for each:
//	destination, mask, rule, count, bytes, count before, bytes before
func (e *Entry) appendPrefix(dst []byte) []byte {
	dst = wire.Uints(dst, uint64(e.Time.UnixMilli()))
	dst = wire.Bytes(dst, e.Meta)
	dst = wire.Uints(dst, uint64(len(e.Routes)))
	for _, r := range e.Routes {
		dst = wire.Bytes(dst, r.Destination)
		dst = wire.Bytes(dst, r.Mask)
		dst = wire.Uints(dst, r.Rule, r.Tally.Count, r.Tally.Bytes, r.Before.Count, r.Before.Bytes)
	}
	return dst
}

func (f *frame) entry(segment uint64) Entry {
	r := wire.Reader{Rest: f.payload}
	e := Entry{
		Count: int(f.count),
		Place: Place{Position: f.position, Segment: segment, Offset: f.offset},
		Epoch: f.epoch,
		next:  f.end(),
		Time:  time.UnixMilli(int64(r.Uint())),
		Meta:  r.Bytes(),
	}
	for n := r.Uint(); n > 0 && !r.Bad; n-- {
		e.Routes = append(e.Routes, Route{
			Destination: r.Text(),
			Mask:        r.Bytes(),
			Rule:        r.Uint(),
			Tally:       Tally{r.Uint(), r.Uint()},
			Before:      Tally{r.Uint(), r.Uint()},
		})
	}
	e.Body = r.Rest
	return e
}
