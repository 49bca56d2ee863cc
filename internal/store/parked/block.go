package parked

import (
	"encoding/binary"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// A block is one entry of the journal. Its records are all of one kind: each stores (put), updates or removes a
// message. The entry's Meta is the kind, as one byte, and then these fields for each record. An x shows which kinds
// have the field, and "under" names the flag that must be set for the field to be stored.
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

// blockRecords is the largest number of records in a block (one entry of the journal). Blocks are small because often
// only one message is due, and its whole block must be read to get that message.
const blockRecords = 64

// A record is a message with two times on the store's clock: when the message is due, and when it began to wait.
type record struct {
	Message    Message
	due, since tick
}

// setStatus copies into the record the fields that an update of a parked message replaces, such as the state and the
// due time.
func (r *record) setStatus(from *record) {
	r.Message.State = from.Message.State
	r.Message.Reason = from.Message.Reason
	r.Message.Error = from.Message.Error
	r.Message.Attempts = from.Message.Attempts
	r.Message.Keyed = from.Message.Keyed
	r.Message.Replay = from.Message.Replay
	r.due = from.due
	if r.Message.Replay {
		r.Message.ExpiresIn = 0
	}
}

// share returns how many of the block's bytes in the journal belong to record i. The bytes are divided in proportion to
// the sizes of the payloads. If they were divided equally, removing a large message would seem to free few bytes, and
// compaction would start too late.
func (b *block) share(i int) uint64 {
	const framing = 48
	const besidePayload = 32 // roughly the bytes of a record's fields other than the payload
	var weights uint64
	for k := range b.records {
		weights += uint64(len(b.records[k].Message.Data)) + besidePayload
	}
	size := uint64(framing + len(b.entry.Meta) + len(b.entry.Body))
	return size*(uint64(len(b.records[i].Message.Data))+besidePayload)/weights + 1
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
				envelopes = append(envelopes, records[i].Message.Envelope)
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
	m := &r.Message
	last := &previous.Message
	isPut := k == kindPut
	flags := uint64(m.State) |
		flag(isKeyed, m.Keyed) |
		flag(isReplay, m.Replay) |
		flag(newReason, m.Reason != last.Reason) |
		flag(newError, m.Error != last.Error) |
		flag(newDestination, m.Destination != last.Destination) |
		flag(hasClaim, isPut && m.Claim != m.Home) |
		flag(newRouted, isPut && m.Routed != last.Routed) |
		flag(hasSource, isPut && m.Source.Lane != 0)

	delta := func(v, before uint64) { dst = binary.AppendVarint(dst, int64(v-before)) }
	text := func(bit uint64, s string) {
		if flags&bit != 0 {
			dst = wire.Bytes(dst, s)
		}
	}

	delta(m.Ref, last.Ref)
	if k == kindRemove {
		return dst
	}
	dst = wire.Uints(dst, flags)
	delta(uint64(m.Attempts), uint64(last.Attempts))
	delta(r.due, previous.due)
	text(newReason, m.Reason)
	text(newError, m.Error)
	if isPut {
		text(newDestination, m.Destination)
		delta(r.since, previous.since)
		delta(m.Epoch, last.Epoch)
		delta(uint64(m.Home), uint64(last.Home))
		if flags&hasClaim != 0 {
			delta(uint64(m.Claim), uint64(m.Home))
		}
		text(newRouted, m.Routed)
		if flags&hasSource != 0 {
			delta(m.Source.Lane, last.Source.Lane)
			delta(m.Source.Position, last.Source.Position)
		}
	}
	return dst
}

func (r *record) decode(src *wire.Reader, k kind, previous *record) {
	m := &r.Message
	last := &previous.Message
	delta := func(before uint64) uint64 { return before + uint64(src.Int()) }
	m.Ref = delta(last.Ref)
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

	m.State = State(flags & stateMask)
	m.Keyed = flags&isKeyed != 0
	m.Replay = flags&isReplay != 0
	src.Bad = src.Bad || m.State >= states
	m.Attempts = int(delta(uint64(last.Attempts)))
	r.due = delta(previous.due)
	m.Reason = text(newReason, last.Reason)
	m.Error = text(newError, last.Error)
	if k == kindPut {
		m.Destination = text(newDestination, last.Destination)
		r.since = delta(previous.since)
		m.Epoch = delta(last.Epoch)
		m.Home = routing.Location(delta(uint64(last.Home)))
		m.Claim = m.Home
		if flags&hasClaim != 0 {
			m.Claim = routing.Location(delta(uint64(m.Home)))
		}
		m.Routed = text(newRouted, last.Routed)
		if flags&hasSource != 0 {
			m.Source.Lane = delta(last.Source.Lane)
			m.Source.Position = delta(last.Source.Position)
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
		d.records[i].Message.Envelope = d.envelopes[i]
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
