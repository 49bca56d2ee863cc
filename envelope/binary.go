package envelope

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/relay/relay/internal/base/wire"
)

// BinaryType is the media type of a batch in the form that the Go client sends. This form keeps every byte of a
// payload, and is much cheaper than JSON to write and to read. Each message is:
//
//	length   4 bytes, little-endian: the length of the two fields below
//	head     its length as a uvarint, and a head (see head.go) that has no head before it
//	payload  the rest
//
// The head has no origin, time, replay flag, conflict flag or trail: a producer may
// not set them.
const BinaryType = "application/vnd.relay.batch"

// BinaryPrefix is the size of the length with which a message of BinaryType begins.
const BinaryPrefix = 4

var errBinary = errors.New("it is not a message in the form of " + BinaryType)

// AppendBinary appends e to dst as one message of a batch of BinaryType. It leaves out the fields that a producer may
// not set.
func (e *Envelope) AppendBinary(dst []byte) []byte {
	submitted := *e
	submitted.Origin = ""
	submitted.Time = none.Time
	submitted.Replay = false
	submitted.Conflict = false
	submitted.Trail = Trail{}

	var space [128]byte
	head := appendHead(space[:0], &submitted, &none)

	start := len(dst) + BinaryPrefix
	dst = binary.LittleEndian.AppendUint32(dst, 0) // the length is filled in below
	dst = wire.Bytes(dst, head)
	dst = append(dst, e.Data...)
	binary.LittleEndian.PutUint32(dst[start-BinaryPrefix:], uint32(len(dst)-start))
	return dst
}

// none is an empty envelope, which must not be changed. An envelope's encoding leaves out some fields if they equal
// those of the previous envelope (see head.go). The first envelope has no previous one, so it is compared with none.
var none Envelope

// ParseBinary works like [Parser.Parse] for one message of BinaryType, given without
// its length prefix.
func (p *Parser) ParseBinary(e *Envelope, message []byte) error {
	r := wire.Reader{Rest: message}
	head := r.Take(r.UpTo(BlockBytes))
	if flags, _ := binary.Uvarint(head); flags&(newOrigin|newTime|isReplay|isConflict|newTrail) != 0 {
		return errBinary
	}
	start := len(p.decoded)
	p.decoded = slices.Grow(p.decoded, uuidText)[:start+uuidText]
	d := headDecoder{heads: wire.Reader{Rest: head}, data: r, ids: p.decoded[start:]}
	d.decode(e, &none)
	if !d.heads.Done() || !d.data.Done() {
		return errBinary
	}
	return SortHeaders(e.Headers)
}
