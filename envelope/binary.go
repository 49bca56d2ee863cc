package envelope

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/relay/relay/internal/base/wire"
)

// BinaryType is the media type of a batch in the form that the Go client sends. It keeps every byte, and
// costs a fraction of JSON to write and to read. Each message is:
//
//	length   4 bytes, little-endian: of the rest
//	head     its length as a uvarint, and a head (see head.go) that has no head before it
//	payload  the rest
//
// A head has no origin, time, replay, conflict or trail: those are not a producer's to set.
const BinaryType = "application/vnd.relay.batch"

// BinaryPrefix is the size of the length with which a message of BinaryType begins.
const BinaryPrefix = 4

var errBinary = errors.New("it is not a message in the form of " + BinaryType)

// AppendBinary appends e as a producer submits it in a batch of BinaryType.
func (e *Envelope) AppendBinary(dst []byte) []byte {
	submitted := *e
	submitted.Origin = ""
	submitted.Time = none.Time
	submitted.Replay = false
	submitted.Conflict = false
	submitted.Trail = Trail{}
	var space [128]byte
	start := len(dst) + BinaryPrefix
	dst = append(
		wire.Bytes(binary.LittleEndian.AppendUint32(dst, 0), appendHead(space[:0], &submitted, &none)),
		e.Data...)
	binary.LittleEndian.PutUint32(dst[start-BinaryPrefix:], uint32(len(dst)-start))
	return dst
}

// none stands before the first head. Nothing changes it.
var none Envelope

// ParseBinary is Parse for one message of BinaryType, without its length.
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
