package transport

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/relay/relay/envelope"
)

// Both directions of the link carry one frame:
//
//	magic     4 bytes: RLYB for a batch, RLYA for its acknowledgement
//	version   1 byte
//	echo      nonce, lane, from, to, hash
//	a batch   forwarder, backlog, heartbeat in ms, sender,
//	          a count and that many (receiver, position),
//	          a count and that many block lengths, then the blocks
//	an ack    taken, the previous mark's lane, position and hash, receiver
//	checksum  4 bytes, little-endian: CRC-32C of all before it
//
// Numbers are uvarints, and a string is its length and its bytes.
const (
	batchMagic  = "RLYB"
	ackMagic    = "RLYA"
	linkVersion = 1
	linkType    = "application/vnd.relay.link"

	maxLinkBytes   = envelope.MaxData + 1<<20
	maxLinkContent = 512 << 20
	maxLinkBlocks  = 1 << 19
	maxReceivers   = 1 << 14
)

var (
	castagnoli   = crc32.MakeTable(crc32.Castagnoli)
	errNotAFrame = errors.New("not in the link's format")
	errBadFrame  = errors.New("malformed link frame")
)

// An echo identifies one request, and comes back in its acknowledgement.
type echo struct {
	nonce, from uint64
	to          envelope.Mark
}

func echoOf(b *envelope.Batch, nonce uint64) echo { return echo{nonce, b.From, b.To} }

// encodeBatch returns a frame in parts, among which are b's blocks, uncopied.
func encodeBatch(b *envelope.Batch, nonce uint64) [][]byte {
	head := beginFrame(batchMagic, echoOf(b, nonce))
	head = appendNumbers(head, bit(b.Forwarder), b.Backlog, uint64(max(b.Heartbeat.Milliseconds(), 0)))
	head = appendNumbers(appendText(head, b.Sender), uint64(len(b.Acked)))
	for _, receiver := range slices.Sorted(maps.Keys(b.Acked)) {
		head = appendNumbers(appendText(head, receiver), b.Acked[receiver])
	}
	head = appendNumbers(head, uint64(len(b.Blocks)))
	parts := make([][]byte, 1, len(b.Blocks)+2)
	for _, block := range b.Blocks {
		head, parts = appendNumbers(head, uint64(len(block))), append(parts, block)
	}
	parts[0] = head
	return append(parts, checksum(parts...))
}

// decodeBatch returns a batch whose blocks point into frame.
func decodeBatch(frame []byte) (b *envelope.Batch, nonce uint64, err error) {
	r, e, err := openFrame(batchMagic, frame)
	if err != nil {
		return nil, 0, err
	}
	b = &envelope.Batch{From: e.from, To: e.to}
	b.Forwarder, b.Backlog = r.upTo(1) == 1, r.number()
	b.Heartbeat = time.Duration(r.upTo(math.MaxInt64/uint64(time.Millisecond))) * time.Millisecond
	b.Sender = r.text()
	for n := r.upTo(maxReceivers); n > 0 && !r.bad; n-- {
		if b.Acked == nil {
			b.Acked = map[string]uint64{}
		}
		receiver := r.text()
		b.Acked[receiver] = r.number()
	}
	b.Blocks = r.blocks()
	if !r.done() || !utf8.ValidString(b.Sender) || strings.ContainsFunc(b.Sender, unicode.IsControl) {
		return nil, 0, errBadFrame
	}
	return b, e.nonce, nil
}

func encodeAck(e echo, a envelope.Ack) []byte {
	frame := appendNumbers(beginFrame(ackMagic, e), bit(a.Taken), a.Previous.Lane, a.Previous.Position, a.Previous.Hash)
	frame = appendText(frame, a.Receiver)
	return append(frame, checksum(frame)...)
}

// decodeAck accepts only the acknowledgement of the request that sent identifies.
func decodeAck(frame []byte, sent echo) (envelope.Ack, error) {
	r, e, err := openFrame(ackMagic, frame)
	if err != nil {
		return envelope.Ack{}, err
	}
	a := envelope.Ack{Taken: r.upTo(1) == 1, Previous: envelope.Mark{Lane: r.number(), Position: r.number(), Hash: r.number()}, Receiver: r.text()}
	switch {
	case !r.done():
		return envelope.Ack{}, errBadFrame
	case e != sent:
		return envelope.Ack{}, errors.New("it belongs to another request")
	}
	return a, nil
}

func beginFrame(magic string, e echo) []byte {
	frame := append(append(make([]byte, 0, 256), magic...), linkVersion)
	return appendNumbers(frame, e.nonce, e.to.Lane, e.from, e.to.Position, e.to.Hash)
}

func openFrame(magic string, frame []byte) (*frameReader, echo, error) {
	start, end := len(magic)+1, len(frame)-crc32.Size
	switch {
	case end < start || string(frame[:len(magic)]) != magic:
		return nil, echo{}, errNotAFrame
	case frame[start-1] != linkVersion:
		return nil, echo{}, fmt.Errorf("link format %d is unknown to this relay, which speaks format %d: upgrade the older one", frame[start-1], linkVersion)
	case !bytes.Equal(checksum(frame[:end]), frame[end:]):
		return nil, echo{}, errors.New("the link frame's checksum is wrong: it was damaged on the way")
	}
	r := &frameReader{rest: frame[start:end]}
	var e echo
	e.nonce, e.to.Lane, e.from, e.to.Position, e.to.Hash = r.number(), r.number(), r.number(), r.number(), r.number()
	return r, e, nil
}

func checksum(parts ...[]byte) []byte {
	var sum uint32
	for _, part := range parts {
		sum = crc32.Update(sum, castagnoli, part)
	}
	return binary.LittleEndian.AppendUint32(nil, sum)
}

func appendNumbers(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = binary.AppendUvarint(dst, n)
	}
	return dst
}

func appendText(dst []byte, s string) []byte {
	return append(appendNumbers(dst, uint64(len(s))), s...)
}

func bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// A frameReader takes values off a frame. One that is missing or out of range makes it bad.
type frameReader struct {
	rest []byte
	bad  bool
}

func (r *frameReader) done() bool { return !r.bad && len(r.rest) == 0 }

func (r *frameReader) number() uint64 { return r.upTo(math.MaxUint64) }

func (r *frameReader) upTo(most uint64) uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 || v > most {
		r.bad = true
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

func (r *frameReader) bytes(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.bad = true
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

func (r *frameReader) text() string { return string(r.bytes(r.upTo(envelope.MaxName))) }

func (r *frameReader) blocks() []envelope.Block {
	count := r.upTo(min(maxLinkBlocks, uint64(len(r.rest))))
	lengths := *r
	for range count {
		r.number()
	}
	blocks := slices.Grow([]envelope.Block(nil), int(count))
	for range count {
		blocks = append(blocks, r.bytes(lengths.number()))
	}
	return blocks
}
