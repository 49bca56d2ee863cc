package routing

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
)

// A Flag states a fact about the records in one journal entry. The values are stored on disk, so they must not change.
type Flag uint64

// These flags may be set in a journal entry's metadata. Each applies to the entry as a whole.
const (
	Expiring  Flag = 1 << iota // at least one of the entry's records has an expiry
	Requeued                   // the records were in the journal before; each stores where it was first
	Served                     // the records have already waited for their delay
	Copied                     // the records are copies of delivered messages, made by an operator's replay
	Delivered                  // the records' messages were delivered while they were parked
	Duplicate                  // dedupe found the messages to be duplicates while they were parked
	Unclaimed                  // the records were written to the journal again before dedupe had seen them
	Dead                       // the message was a dead letter from the moment that it was stored

	// Finished is the flags of records that are stored only so that a search can find them. Such records are never
	// delivered.
	Finished = Delivered | Duplicate
)

// Meta is the metadata that a journal entry has for all its records. It is stored as:
//
//	flags, attempts   uvarints
//	fields            to the end, each a tag and its bytes behind their length
//
// A reader skips a field whose tag it does not know, so new fields can be added later.
type Meta struct {
	Flags    Flag
	Attempts int // if the flag Delivered is set: how many delivery attempts each record took
}

// These numbers identify the fields in a journal entry's metadata. Each field is stored as its number, its length and
// its bytes.
const (
	tagLineage = 1  // each record's home, epoch and claim, as varint differences from the previous record
	tagRouted  = 2  // the destinations that the records must not be moved to; the same for the whole entry
	tagLane    = 3  // the lane on which new records arrived, and their positions on that lane as envelope.Runs
	tagSources = 4  // each requeued record's Source (lane, position), as varint differences from the previous record
	tagBarred  = 5  // a destination that the entry's new records must never be moved to
	tagSender  = 6  // the sender of the entry's new records: a SenderKind, then an optional name
	tagDead    = 15 // a dead letter's reason (such as "refused") and the text that explains it
)

// MetaOf decodes the flags and the number of attempts from a journal entry's metadata.
func MetaOf(e *journal.Entry) Meta {
	r := wire.Reader{Rest: e.Meta}
	return Meta{Flag(r.Uint()), int(r.Uint())}
}

// Has reports whether any of the flags is set.
func (m Meta) Has(flags Flag) bool { return m.Flags&flags != 0 }

// NewToDedupe reports whether dedupe has still to make claims for the entry's records when it reaches the entry. It is
// false for records that made their claims earlier, and were then written to the journal again.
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

// A Lineage is the facts about a record that stay with it when it is parked, or written to the journal again
// (requeued).
type Lineage struct {
	// Home is the journal position at which the record was first stored. It identifies the record from then on. It is
	// Nowhere only for a record that was requeued under version 1 of the storage format.
	Home Location
	// Epoch and Claim identify the record's claim in dedupe: Claim is the journal position at which the claim was made,
	// and Epoch is the id of the journal.Epoch that wrote that position. If the record has made no claim, Claim is
	// Nowhere, and Epoch is the id for Home.
	Epoch uint64
	Claim Location
	// Routed is a comma-separated list of the destinations that the record must not be moved to. These are the
	// destinations that it was first routed to, and the link that it came down or the webhook whose reply it is. The
	// list also has special names, such as "(site)", that describe the record's sender.
	Routed string
	Source Source
}

// PossibleClaim returns the position at which the record has made, or may have made, its claim in dedupe. A record that
// was parked before dedupe reached it knows of no claim, but dedupe still makes one at the position where the record
// was first stored.
func (l *Lineage) PossibleClaim() Location { return cmp.Or(l.Claim, l.Home) }

// ClaimAt returns the position at which the record's copy at one destination has made, or may have made, its claim in
// dedupe. Dedupe makes claims only for sinks. sinkTo is the position up to which the destination was a sink. A later
// record has a claim only if it was moved there from a sink.
func (l *Lineage) ClaimAt(sinkTo uint64) Location {
	if l.Home.Before(sinkTo) {
		return l.PossibleClaim()
	}
	return l.Claim
}

// WasRouted reports whether the record was first routed to a destination.
func (l *Lineage) WasRouted(destination string) bool {
	return slices.Contains(strings.Split(l.Routed, ","), destination)
}

// Destinations returns the names of the destinations that the record must not be moved to, such as those that it was
// first routed to.
func (l *Lineage) Destinations() []string {
	return slices.DeleteFunc(strings.Split(l.Routed, ","), func(name string) bool {
		return name == "" || isSenderMark(name)
	})
}

// Unroute allows the record to be moved to a destination again. Call it when the record leaves that destination
// undelivered.
func (l *Lineage) Unroute(destination string) {
	names := slices.DeleteFunc(strings.Split(l.Routed, ","), func(name string) bool { return name == destination })
	l.Routed = strings.Join(names, ",")
}

// appendLineages encodes the lineages of requeued records, and appends them to an entry's metadata. All the records
// must have the same list of destinations that they must not be moved to.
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

// Lineages gives the Lineage of each record in one journal entry.
type Lineages struct {
	entry  *journal.Entry
	meta   Meta
	stored []Lineage // the lineages in the entry's metadata; nil unless the records were requeued
	barred string    // a comma, and a destination that the entry's new records must never be moved to
	sender string    // the special names, such as ",(site)", that describe who sent the new records

	lane uint64
	runs envelope.Runs
	// Looking up a record's position at its sender resumes where the last look-up stopped. run is the index of that
	// range of positions, and runStart is the index of the range's first record.
	run, runStart int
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

// Home returns the Location at which the entry's i'th record was first stored. That Location identifies the record.
func (ls *Lineages) Home(i int) Location {
	if i < len(ls.stored) && ls.stored[i].Home != Nowhere {
		return ls.stored[i].Home
	}
	return LocationOf(ls.entry.Place.Position + uint64(i))
}

// At returns where the entry's i'th record was first stored, and where it made its claim. Set claimed if dedupe has
// already checked the record.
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

// ClaimedAt returns where the entry's i'th record was first stored, and where its copy at one destination has made, or
// may still make, its claim in dedupe. sinkTo is the position up to which that destination was a sink.
func (ls *Lineages) ClaimedAt(i int, sinkTo uint64) Lineage {
	l := ls.At(i, ls.entry.Place.Position+uint64(i) < sinkTo)
	l.Claim = l.ClaimAt(sinkTo)
	return l
}

// DestinationsOf returns the destinations of an entry's i'th record.
func DestinationsOf(e *journal.Entry, i int) []string { return strings.Split(routed(e, i), ",") }

// routed returns the destinations of an entry's i'th record, as a comma-separated list.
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
