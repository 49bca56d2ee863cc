package parked

import (
	"encoding/binary"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// A block is one entry of the journal: a run of records of one kind. The entry's Meta is the kind,
// as one byte, and then for each record:
//
//	             put  update  remove
//	ref           x     x       x     delta
//	flags         x     x             uvarint: the state in the low three bits, then those below
//	attempts      x     x             delta
//	due           x     x             delta, in ticks
//	reason        x     x             string, under newReason
//	error         x     x             string, under newError
//	destination   x                   string, under newDestination
//	since         x                   delta, in ticks
//	epoch         x                   delta
//	home          x                   delta
//	claim         x                   delta from home, under hasClaim; else it is home
//	routed        x                   string, under newRouted
//	source        x                   two deltas, its lane and position, under hasSource
//
// A delta is a varint to add to the same field of the previous record. A string
// without its "new" flag is left out, and equals that of the previous record. The Body
// of a put is an envelope.Block with one envelope for each record.
type block struct {
	kind    kind
	records []record
	entry   journal.Entry
}

type kind byte

const (
	kindPut    kind = iota + 1 // a whole message, new or moved by compaction
	kindUpdate                 // a new status for a message; ignored if the message is gone
	kindRemove
)

const (
	stateMask = 1<<3 - 1
	isKeyed   = 1 << (iota + 2)
	isReplay
	newReason
	newError
	newDestination
	hasClaim
	newRouted
	hasSource
)

// blockRecords is the most records in a block. Blocks are small because a timer often
// needs only one message, and the whole block must be read for it.
const blockRecords = 64

// A record is a message with its times on the store's clock.
type record struct {
	Message
	due, since tick
}

// setStatus copies the fields that an update replaces.
func (r *record) setStatus(from *record) {
	r.State = from.State
	r.Reason = from.Reason
	r.Error = from.Error
	r.Attempts = from.Attempts
	r.Keyed = from.Keyed
	r.Replay = from.Replay
	r.due = from.due
	if r.Replay {
		r.ExpiresIn = 0
	}
}

// share returns the part of b's size in the journal that belongs to record i. The parts follow the sizes of the
// payloads. With equal parts, a large message that is removed would seem to leave little waste to compact.
func (b *block) share(i int) uint64 {
	const framing = 48
	const besidePayload = 32 // about what a record's other fields take
	var weights uint64
	for k := range b.records {
		weights += uint64(len(b.records[k].Data)) + besidePayload
	}
	size := uint64(framing + len(b.entry.Meta) + len(b.entry.Body))
	return size*(uint64(len(b.records[i].Data))+besidePayload)/weights + 1
}

// appendBlocks encodes records as blocks of one kind. The blocks keep references to
// the records slice.
func appendBlocks(blocks []block, k kind, records []record) []block {
	var envelopes []envelope.Envelope
	for len(records) > 0 {
		e := journal.Entry{Count: min(len(records), blockRecords), Meta: []byte{byte(k)}}
		if k == kindPut {
			envelopes = envelopes[:0]
			for i := range e.Count {
				envelopes = append(envelopes, records[i].Envelope)
			}
			e.Body, e.Count = envelope.Pack(envelopes)
		}
		previous := &record{}
		for i := range e.Count {
			e.Meta = records[i].encode(e.Meta, k, previous)
			previous = &records[i]
		}
		blocks = append(blocks, block{k, records[:e.Count], e})
		records = records[e.Count:]
	}
	return blocks
}

func flag(bit uint64, set bool) uint64 {
	if set {
		return bit
	}
	return 0
}

func (r *record) encode(dst []byte, k kind, previous *record) []byte {
	isPut := k == kindPut
	flags := uint64(r.State) |
		flag(isKeyed, r.Keyed) |
		flag(isReplay, r.Replay) |
		flag(newReason, r.Reason != previous.Reason) |
		flag(newError, r.Error != previous.Error) |
		flag(newDestination, r.Destination != previous.Destination) |
		flag(hasClaim, isPut && r.Claim != r.Home) |
		flag(newRouted, isPut && r.Routed != previous.Routed) |
		flag(hasSource, isPut && r.Source.Lane != 0)

	delta := func(v, before uint64) { dst = binary.AppendVarint(dst, int64(v-before)) }
	text := func(bit uint64, s string) {
		if flags&bit != 0 {
			dst = wire.Bytes(dst, s)
		}
	}

	delta(r.Ref, previous.Ref)
	if k == kindRemove {
		return dst
	}
	dst = wire.Uints(dst, flags)
	delta(uint64(r.Attempts), uint64(previous.Attempts))
	delta(r.due, previous.due)
	text(newReason, r.Reason)
	text(newError, r.Error)
	if isPut {
		text(newDestination, r.Destination)
		delta(r.since, previous.since)
		delta(r.Epoch, previous.Epoch)
		delta(uint64(r.Home), uint64(previous.Home))
		if flags&hasClaim != 0 {
			delta(uint64(r.Claim), uint64(r.Home))
		}
		text(newRouted, r.Routed)
		if flags&hasSource != 0 {
			delta(r.Source.Lane, previous.Source.Lane)
			delta(r.Source.Position, previous.Source.Position)
		}
	}
	return dst
}

func (r *record) decode(src *wire.Reader, k kind, previous *record) {
	delta := func(before uint64) uint64 { return before + uint64(src.Int()) }
	r.Ref = delta(previous.Ref)
	if k == kindRemove {
		return
	}
	flags := src.Uint()
	text := func(bit uint64, before string) string {
		if flags&bit == 0 {
			return before
		}
		return src.Text()
	}

	r.State = State(flags & stateMask)
	r.Keyed = flags&isKeyed != 0
	r.Replay = flags&isReplay != 0
	src.Bad = src.Bad || r.State >= states
	r.Attempts = int(delta(uint64(previous.Attempts)))
	r.due = delta(previous.due)
	r.Reason = text(newReason, previous.Reason)
	r.Error = text(newError, previous.Error)
	if k == kindPut {
		r.Destination = text(newDestination, previous.Destination)
		r.since = delta(previous.since)
		r.Epoch = delta(previous.Epoch)
		r.Home = routing.Location(delta(uint64(previous.Home)))
		r.Claim = r.Home
		if flags&hasClaim != 0 {
			r.Claim = routing.Location(delta(uint64(r.Home)))
		}
		r.Routed = text(newRouted, previous.Routed)
		if flags&hasSource != 0 {
			r.Source.Lane = delta(previous.Source.Lane)
			r.Source.Position = delta(previous.Source.Position)
		}
	}
}

// A decoder reads blocks into memory that it reuses.
type decoder struct {
	block
	envelopes []envelope.Envelope
}

// decode reads an entry's records and their envelopes. It reports false if the entry
// is not a valid block.
func (d *decoder) decode(e *journal.Entry) bool {
	if !d.decodeMeta(e) {
		return false
	}
	if d.kind != kindPut {
		return true
	}
	var err error
	d.envelopes, err = envelope.Block(e.Body).Unpack(d.envelopes[:0])
	if err != nil || len(d.envelopes) != e.Count {
		return false
	}
	for i := range d.records {
		d.records[i].Envelope = d.envelopes[i]
	}
	return true
}

// decodeMeta reads an entry's records without their envelopes. It reports false if the
// entry is not a valid block.
func (d *decoder) decodeMeta(e *journal.Entry) bool {
	if len(e.Meta) == 0 || e.Count < 1 || e.Count > blockRecords {
		return false
	}
	d.kind = kind(e.Meta[0])
	d.entry = *e
	d.records = append(d.records[:0], make([]record, e.Count)...)
	src := wire.Reader{Rest: e.Meta[1:]}
	previous := &record{}
	for i := range d.records {
		d.records[i].decode(&src, d.kind, previous)
		previous = &d.records[i]
	}
	return d.kind >= kindPut && d.kind <= kindRemove && !src.Bad && !src.More()
}
