package envelope

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"

	"github.com/relay/relay/internal/base/spare"
	"github.com/relay/relay/internal/base/wire"
)

// A Block is a run of encoded envelopes. It says nothing of where it is stored, so a block that is
// compressed once can rest in a journal, cross the link and rest in another as it is.
//
//	codec    1 byte: 1 plain, 2 zstd, 3 Snappy
//	count    uvarint
//	heads    uvarint: the length of all heads
//	data     uvarint: the length of all payloads
//	content  the heads (see head.go), then the payloads; under zstd, one frame for each;
//	         under Snappy, one block for both
//
// Heads and payloads are compressed apart because random ids would spoil the statistics of text.
type Block []byte

const (
	codecPlain  = 1
	codecZstd   = 2
	codecSnappy = 3

	// BlockBytes is the most that a block holds before compression, unless it holds one message.
	BlockBytes = 64 << 10
	// TightBytes is the size, before compression, from which Pack does as well as PackTightly.
	TightBytes = 16 << 10
	// BlockCount is the most envelopes that a block holds.
	BlockCount = 2048

	maxBlockBytes = MaxData + BlockBytes
	minCompressed = 512 // below this, a frame's overhead eats the gain
)

// ErrMalformed is the error for bytes that are not a block.
var ErrMalformed = errors.New("malformed block")

// The coders are safe for concurrent use and hold no state between calls.
var (
	compressor      = newCompressor()
	decompressor, _ = zstd.NewReader(
		nil,
		zstd.WithDecodeAllCapLimit(true),
		zstd.WithDecoderMaxMemory(maxBlockBytes),
		zstd.WithDecoderConcurrency(0),
	)
	scratch = spare.Pool[packer]{New: func() *packer { return new(packer) }}
)

func newCompressor() *zstd.Encoder {
	enc, _ := zstd.NewWriter(
		nil,
		zstd.WithEncoderLevel(zstd.SpeedFastest),
		zstd.WithWindowSize(2*BlockBytes),
		zstd.WithEncoderCRC(false),
	)
	enc.EncodeAll([]byte{0}, nil) // the first call makes channels, which must not belong to a synctest bubble
	return enc
}

// A packer is the reusable memory in which a block is built.
type packer struct{ heads, data, out []byte }

// add reports false, and adds nothing, if the block has no room for a message.
func (p *packer) add(e, previous *Envelope) bool {
	heads := appendHead(p.heads, e, previous)
	if len(heads)+len(p.data)+len(e.Data) > BlockBytes {
		return false
	}
	p.heads = heads
	p.data = append(p.data, e.Data...)
	return true
}

// A Builder makes a block of small envelopes, one at a time. Its zero value is empty.
type Builder struct {
	packer
	count    int
	previous Envelope
}

// GrowLike takes at once as much memory as another builder has used.
func (b *Builder) GrowLike(other *Builder) {
	b.heads = slices.Grow(b.heads, len(other.heads)*9/8)
	b.data = slices.Grow(b.data, len(other.data)*9/8)
}

// Add reports false, and adds nothing, if the block is full.
func (b *Builder) Add(e *Envelope) bool {
	if b.count == BlockCount || !b.add(e, &b.previous) {
		return false
	}
	b.count++
	b.previous = *e
	return true
}

// Block returns what has been added, which is at least one envelope, lightly compressed.
func (b *Builder) Block() Block { return seal(nil, b.count, b.heads, b.data, math.MaxInt) }

// Pack encodes the longest prefix of envelopes that fits one block, and returns its length, which
// is at least one. The caller passes at least one envelope. A small block is compressed lightly:
// zstd would cost several times as much a message as it does in a full one, while a producer waits.
func Pack(envelopes []Envelope) (Block, int) { return pack(nil, envelopes, TightBytes) }

// PackTightly is Pack for the link, where every byte counts.
func PackTightly(envelopes []Envelope) (Block, int) { return pack(nil, envelopes, minCompressed) }

func pack(arena *Arena, envelopes []Envelope, tightFrom int) (Block, int) {
	p := scratch.Get()
	defer scratch.Put(p)
	p.heads = p.heads[:0]
	p.data = p.data[:0]

	n := 0
	previous := &none
	for ; n < min(len(envelopes), BlockCount); n++ {
		e := &envelopes[n]
		if !p.add(e, previous) {
			if n == 0 {
				heads := appendHead(p.heads, e, previous)
				return seal(make([]byte, 0, len(heads)+len(e.Data)+1024), 1, heads, e.Data, tightFrom), 1
			}
			break
		}
		previous = e
	}
	p.out = seal(p.out[:0], n, p.heads, p.data, tightFrom)
	return arena.keep(p.out), n
}

// Share returns the first of some envelopes to give to Pack: all, or half if they would leave a small
// block behind a full one. The link would have to open that one, and pack it again.
func Share(envelopes []Envelope) []Envelope {
	const usualHead, roomy = 20, BlockBytes + TightBytes + TightBytes/4
	size := 0
	for i := range envelopes {
		size += usualHead + len(envelopes[i].Data)
		if size > roomy {
			return envelopes
		}
	}
	if size > BlockBytes {
		return envelopes[:(len(envelopes)+1)/2]
	}
	return envelopes
}

func seal(dst []byte, count int, heads, data []byte, tightFrom int) Block {
	dst = append(dst, codecZstd)
	for _, n := range []int{count, len(heads), len(data)} {
		dst = binary.AppendUvarint(dst, uint64(n))
	}
	start := len(dst)
	size := len(heads) + len(data)
	if size >= tightFrom {
		dst = compressor.EncodeAll(data, compressor.EncodeAll(heads, dst))
		if len(dst)-start < size {
			return dst
		}
	}
	dst[0] = codecPlain
	dst = append(append(dst[:start], heads...), data...)
	if size >= minCompressed && size < tightFrom {
		dst = slices.Grow(dst, s2.MaxEncodedLen(size))
		if light := s2.EncodeSnappy(dst[len(dst):], dst[start:]); len(light) < size {
			dst[0] = codecSnappy
			dst = append(dst[:start], light...)
		}
	}
	return dst
}

type preamble struct {
	codec              byte
	count, heads, data int
	content            []byte
}

func (b Block) preamble() (preamble, error) {
	if len(b) == 0 {
		return preamble{}, ErrMalformed
	}
	if b[0] < codecPlain || b[0] > codecSnappy {
		return preamble{}, fmt.Errorf("%w: unknown codec %d", ErrMalformed, b[0])
	}
	r := wire.Reader{Rest: b[1:]}
	count := r.Uint()
	heads := r.Uint()
	data := r.Uint()
	if r.Bad || count == 0 || count > BlockCount || heads > BlockBytes || data > MaxData ||
		(count > 1 && heads+data > BlockBytes) {
		return preamble{}, ErrMalformed
	}
	return preamble{b[0], int(count), int(heads), int(data), r.Rest}, nil
}

// Count returns the number of envelopes in b, or 0 if it is malformed.
func (b Block) Count() int {
	p, _ := b.preamble()
	return p.count
}

// Size returns the bytes that b takes once decompressed, or 0 if it is malformed.
func (b Block) Size() int {
	p, _ := b.preamble()
	return p.heads + p.data
}
