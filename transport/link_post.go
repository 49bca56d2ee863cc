package transport

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
)

// A POST on the link carries one frame each way:
//
//	magic     4 bytes: RLYB for a batch, RLYA for its acknowledgement
//	version   1 byte: 2
//	nonce     random, and the same in the acknowledgement
//	body      see link_body.go; an acknowledgement's begins with the batch's lane, from, to and hash
//	checksum  4 bytes, little-endian: CRC-32C of all before it
const (
	batchMagic  = "RLYB"
	ackMagic    = "RLYA"
	linkVersion = 2
	linkType    = "application/vnd.relay.link"

	maxLinkBytes   = envelope.MaxData + 1<<20 // the largest batch as it is sent
	maxLinkContent = 512 << 20                // the largest batch once it is decompressed
)

var (
	castagnoli   = crc32.MakeTable(crc32.Castagnoli)
	errNotAFrame = errors.New("not in the link's format")
	errBadFrame  = errors.New("malformed link frame")
	errFormat1   = errors.New("this secondary no longer speaks link format 1: upgrade the relay that sends to it, " +
		"which keeps its backlog until then")
	errChecksum = errors.New("the link frame's checksum is wrong: it was damaged on the way")
)

// An echo is the values that identify one POST: a random number, and the batch's start and end. The receiver repeats
// these values in its acknowledgement.
type echo struct {
	nonce, from uint64
	to          envelope.Mark
}

func echoOf(b *envelope.Batch, nonce uint64) echo { return echo{nonce, b.From, b.To} }

// encodeBatch returns the body of a batch's POST, as a list of byte slices to be sent in order. Each block of messages
// is one slice of the list, and is not copied.
func encodeBatch(b *envelope.Batch, nonce uint64) [][]byte {
	parts := batchParts(beginFrame(batchMagic, echoOf(b, nonce)), b, b.Blocks)
	return append(parts, binary.LittleEndian.AppendUint32(nil, checksum(0, parts...)))
}

// decodeBatch decodes the body of a POST. It returns the batch, and the values that the acknowledgement must repeat.
// The batch's Blocks share memory with frame.
func decodeBatch(frame []byte) (*envelope.Batch, echo, error) {
	r, e, err := openFrame(batchMagic, frame)
	if err != nil {
		return nil, e, err
	}
	b, err := readBatch(r)
	if err == nil {
		e.from = b.From
		e.to = b.To
	}
	return b, e, err
}

func encodeAck(e echo, a *envelope.Ack) []byte {
	frame := appendAck(appendEnds(beginFrame(ackMagic, e), e.from, e.to), a)
	return binary.LittleEndian.AppendUint32(frame, checksum(0, frame))
}

// decodeAck decodes an acknowledgement. It returns an error unless the acknowledgement belongs to this POST: it must
// repeat the POST's random nonce, and the start and end of the batch sent.
func decodeAck(frame []byte, sent *envelope.Batch, nonce uint64) (envelope.Ack, error) {
	r, e, err := openFrame(ackMagic, frame)
	if err != nil {
		return envelope.Ack{}, err
	}
	e.from, e.to = readEnds(r)
	if !r.Bad && e != echoOf(sent, nonce) {
		return envelope.Ack{}, errors.New("it belongs to another request")
	}
	return readAck(r, sent)
}

func beginFrame(magic string, e echo) []byte {
	return wire.Uints(append(append(make([]byte, 0, 256), magic...), linkVersion), e.nonce)
}

// openFrame checks a frame's first four bytes against magic, and checks its version and checksum. It returns a reader
// of the frame's body, and an echo in which only the field nonce is set.
func openFrame(magic string, frame []byte) (*wire.Reader, echo, error) {
	start := len(magic) + 1
	end := len(frame) - crc32.Size
	if end < start || !bytes.HasPrefix(frame, []byte(magic)) {
		return nil, echo{}, errNotAFrame
	}
	switch version := frame[start-1]; {
	case version == 1:
		return nil, echo{}, errFormat1
	case version != linkVersion:
		const advice = "link format %d is unknown to this relay, which speaks format %d: upgrade the older one"
		return nil, echo{}, fmt.Errorf(advice, version, linkVersion)
	case checksum(0, frame[:end]) != binary.LittleEndian.Uint32(frame[end:]):
		return nil, echo{}, errChecksum
	}
	r := &wire.Reader{Rest: frame[start:end]}
	return r, echo{nonce: r.Uint()}, nil
}

func checksum(sum uint32, parts ...[]byte) uint32 {
	for _, part := range parts {
		sum = crc32.Update(sum, castagnoli, part)
	}
	return sum
}
