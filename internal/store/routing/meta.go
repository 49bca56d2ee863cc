package routing

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
)

// A Flag says something of all the records in an entry. The values are stored.
type Flag uint64

// The flags.
const (
	Expiring  Flag = 1 << iota // at least one has an expiry
	Requeued                   // they were in the journal before, and have a Lineage each
	Served                     // their delay is over
	Copied                     // they repeat delivered messages, at an operator's request
	Delivered                  // they were delivered while they were parked
	Duplicate                  // they were found to be duplicates while they were parked
	Unclaimed                  // they were requeued before dedupe had seen them
	Dead                       // it came as a dead letter; see DeadEntry

	// Finished records are stored only so that a search finds them. They are never delivered.
	Finished = Delivered | Duplicate
)

// Meta is what an entry says of its records. It is stored as:
//
//	flags, attempts   uvarints
//	fields            to the end, each a tag and its bytes behind their length
//
// A reader passes over a tag that it does not know, so the format has room for more.
type Meta struct {
	Flags    Flag
	Attempts int // with Delivered: how many calls each record took
}

// The tags of an entry's fields.
const (
	tagLineage = 1  // for each record: home, epoch and claim, as varints to add to those of the one before
	tagRouted  = 2  // the Routed of all records
	tagLane    = 3  // the lane on which new records came, and their positions on it as envelope.Runs
	tagSources = 4  // for each requeued record: its source's lane and position, as varints to add
	tagBarred  = 5  // a destination that counts among the Routed of new records, though they do not go there
	tagSender  = 6  // who sent new records: a SenderKind, and perhaps a name
	tagDead    = 15 // the reason and the cause of a dead letter
)

// MetaOf returns an entry's meta.
func MetaOf(e *journal.Entry) Meta {
	r := wire.Reader{Rest: e.Meta}
	return Meta{Flag(r.Uint()), int(r.Uint())}
}

// Has reports whether any of the flags is set.
func (m Meta) Has(flags Flag) bool { return m.Flags&flags != 0 }

// NewToDedupe reports whether the records make their claims in this entry, and did not make them earlier.
func (m Meta) NewToDedupe() bool { return !m.Has(Requeued) || m.Has(Unclaimed) }

func (m Meta) encode(envelopes []envelope.Envelope) []byte {
	for i := range envelopes {
		if envelopes[i].ExpiresIn > 0 {
			m.Flags |= Expiring
		}
	}
	if m == (Meta{}) {
		return nil
	}
	return wire.Uints(nil, uint64(m.Flags), uint64(m.Attempts))
}

// A Lineage is what a record keeps through parking and requeueing.
type Lineage struct {
	// Home is where the record was first stored, and names the record from then on. It is Nowhere only for a record
	// that format 1 requeued.
	Home Location
	// Epoch and Claim name the record's claim in dedupe. If the record has made no claim, Claim is Nowhere, and
	// Epoch is the epoch of Home.
	Epoch uint64
	Claim Location
	// Routed is the destinations that the record must not be moved to, between commas: those that it was first
	// routed to, and any barred one. It also holds the marks of the record's Sender.
	Routed string
	Source Source
}

// WasRouted reports whether the record was first routed to a destination.
func (l *Lineage) WasRouted(destination string) bool {
	return slices.Contains(strings.Split(l.Routed, ","), destination)
}

// Destinations returns the names in Routed, without the marks of the sender.
func (l *Lineage) Destinations() []string {
	return slices.DeleteFunc(strings.Split(l.Routed, ","), func(name string) bool {
		return name == "" || isSenderMark(name)
	})
}

// Unroute notes that the record leaves a destination undelivered, so that a later move may give it back.
func (l *Lineage) Unroute(destination string) {
	names := slices.DeleteFunc(strings.Split(l.Routed, ","), func(name string) bool { return name == destination })
	l.Routed = strings.Join(names, ",")
}

// appendLineages appends the fields of requeued records. All of the lineages have the same Routed.
func appendLineages(meta []byte, lineages []Lineage) []byte {
	var field, sources []byte
	var previous Lineage
	sourced := false
	for _, l := range lineages {
		field = binary.AppendVarint(field, int64(l.Home-previous.Home))
		field = binary.AppendVarint(field, int64(l.Epoch-previous.Epoch))
		field = binary.AppendVarint(field, int64(l.Claim-previous.Claim))
		sources = binary.AppendVarint(sources, int64(l.Source.Lane-previous.Source.Lane))
		sources = binary.AppendVarint(sources, int64(l.Source.Position-previous.Source.Position))
		previous = l
		sourced = sourced || l.Source.Lane != 0
	}
	meta = wire.Bytes(wire.Uints(meta, tagLineage), field)
	if sourced {
		meta = wire.Bytes(wire.Uints(meta, tagSources), sources)
	}
	return wire.Bytes(wire.Uints(meta, tagRouted), previous.Routed)
}

// Lineages gives the lineage of each record in one entry.
type Lineages struct {
	entry  *journal.Entry
	meta   Meta
	stored []Lineage // nil unless the records are requeued
	barred string    // what new records add to their Routed: a destination,
	sender string    // and the marks of their sender

	lane          uint64
	runs          envelope.Runs
	run, runStart int // the run that Source last looked in, and the index of its first record
}

// LineagesOf returns the lineages of an entry's records.
func LineagesOf(e *journal.Entry) Lineages {
	r := wire.Reader{Rest: e.Meta}
	ls := Lineages{entry: e, meta: Meta{Flag(r.Uint()), int(r.Uint())}}
	var routed string
	for r.More() {
		tag := r.Uint()
		field := wire.Reader{Rest: r.Bytes()}
		switch tag {
		case tagLineage:
			var l Lineage
			for field.More() {
				l.Home += Location(field.Int())
				l.Epoch += uint64(field.Int())
				l.Claim += Location(field.Int())
				ls.stored = append(ls.stored, l)
			}
		case tagRouted:
			routed = string(field.Rest)
		case tagBarred:
			ls.barred = "," + string(field.Rest)
		case tagSender:
			ls.sender = senderMarks(field)
		case tagLane:
			ls.lane = field.Uint()
			ls.runs, _ = envelope.ParseRuns(field.Rest, 0, envelope.MaxPosition)
		case tagSources:
			var s Source
			for i := range ls.stored {
				s.Lane += uint64(field.Int())
				s.Position += uint64(field.Int())
				ls.stored[i].Source = s
			}
		}
	}
	for i := range ls.stored {
		ls.stored[i].Routed = routed
	}
	return ls
}

// Home returns the Location that names the i'th record.
func (ls *Lineages) Home(i int) Location {
	if i < len(ls.stored) && ls.stored[i].Home != Nowhere {
		return ls.stored[i].Home
	}
	return LocationOf(ls.entry.Place.Position + uint64(i))
}

// At returns the i'th record's lineage. claimed says whether dedupe has given the record a verdict.
func (ls *Lineages) At(i int, claimed bool) (l Lineage) {
	position := ls.entry.Place.Position + uint64(i)
	if i < len(ls.stored) {
		l = ls.stored[i]
	} else {
		l.Routed = routed(ls.entry, i) + ls.barred + ls.sender
		l.Source = ls.Source(i)
	}
	isNew := ls.meta.NewToDedupe()
	if l.Home == Nowhere && (isNew || ls.meta.Has(Copied)) {
		l.Home = LocationOf(position)
	}
	if !ls.meta.Has(Requeued) || (claimed && isNew) {
		l.Epoch = ls.entry.Epoch
	}
	if claimed && isNew {
		l.Claim = LocationOf(position)
	}
	return l
}

// DestinationsOf returns the destinations of an entry's i'th record.
func DestinationsOf(e *journal.Entry, i int) []string { return strings.Split(routed(e, i), ",") }

// routed is DestinationsOf, between commas.
func routed(e *journal.Entry, i int) (names string) {
	for k := range e.Routes {
		switch r := &e.Routes[k]; {
		case !IsDestination(r.Destination) || !r.Has(i):
		case names == "":
			names = r.Destination
		default:
			names += "," + r.Destination
		}
	}
	return names
}

// addField appends a tagged field to an entry's meta.
func addField(e *journal.Entry, tag uint64, value []byte) {
	if len(e.Meta) == 0 {
		e.Meta = wire.Uints(nil, 0, 0)
	}
	e.Meta = wire.Bytes(wire.Uints(e.Meta, tag), value)
}
