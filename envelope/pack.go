package envelope

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/klauspost/compress"
	"github.com/klauspost/compress/s2"
)

// A packer is the reusable memory in which a block is built.
type packer struct{ heads, data, out []byte }

// add appends a message to the block. If there is no room, it adds nothing and reports
// false.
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
	packer   packer
	count    int
	previous Envelope
}

// GrowLike reserves a little more memory in b than the builder other has used, so that b.Add rarely allocates.
func (b *Builder) GrowLike(other *Builder) {
	b.packer.heads = slices.Grow(b.packer.heads, len(other.packer.heads)*9/8)
	b.packer.data = slices.Grow(b.packer.data, len(other.packer.data)*9/8)
}

// Add appends a message to the block. If the block is full, it adds nothing and
// reports false.
func (b *Builder) Add(e *Envelope) bool {
	if b.count == BlockCount || !b.packer.add(e, &b.previous) {
		return false
	}
	b.count++
	b.previous = *e
	return true
}

// Block returns the added envelopes as one block, which is compressed with Snappy if that saves space. The caller must
// have added at least one envelope.
func (b *Builder) Block() Block {
	return seal(nil, b.count, b.packer.heads, b.packer.data, math.MaxInt)
}

// Pack encodes envelopes, from the start of the slice, until one block is full. It returns the block and the number of
// envelopes in it. The caller passes at least one envelope, and at least one is packed.
//
// A block smaller than TightBytes is compressed with Snappy, not zstd. For such a block, zstd would take several times
// as long per message as for a full block, and a producer is waiting.
func Pack(envelopes []Envelope) (Block, int) { return pack(nil, envelopes, TightBytes) }

// PackTightly works like Pack, but uses zstd for small blocks too. Use it for blocks that are sent over a link, where
// size matters more than CPU time.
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
				return seal(arena.take(len(heads)+len(e.Data)+1024), 1, heads, e.Data, tightFrom), 1
			}
			break
		}
		previous = e
	}
	p.out = seal(p.out[:0], n, p.heads, p.data, tightFrom)
	return arena.keep(p.out), n
}

// Share returns the envelopes to pass to the next call of Pack. Usually that is the whole slice. But if the envelopes
// would make one full block and one small block, it is the first half. For example, 70 KiB becomes two blocks of 35
// KiB, not 64 KiB and 6 KiB. Pack does not use zstd for a small block, so a link would have to compress such a block
// again.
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

// isLargeNoise reports whether data is larger than a block, and looks random from end to end, as a photo or an archive
// does. It looks at 64 small pieces, which takes a fiftieth of the time that zstd needs to find that out.
func isLargeNoise(data []byte) bool {
	const pieces, pieceBytes = 64, 64
	if len(data) <= BlockBytes {
		return false
	}
	sample := make([]byte, 0, pieces*pieceBytes)
	for i := range pieces {
		sample = append(sample, data[i*(len(data)/pieces):][:pieceBytes]...)
	}
	// A sample of this size from random bytes has about 7.95 bits a byte.
	return float64(compress.ShannonEntropyBits(sample)) > 7.92*float64(len(sample))
}

// seal builds a Block of count messages from their encoded heads (see head.go) and their payloads. It uses the memory
// of dst, which must be empty. It compresses with zstd if the content has at least tightFrom bytes, and otherwise with
// Snappy. It leaves the block uncompressed if the content is tiny, or if compression does not make it smaller.
func seal(dst []byte, count int, heads, data []byte, tightFrom int) Block {
	dst = append(dst, codecZstd)
	for _, n := range []int{count, len(heads), len(data)} {
		dst = binary.AppendUvarint(dst, uint64(n))
	}
	start := len(dst)
	size := len(heads) + len(data)
	if size >= tightFrom && !isLargeNoise(data) {
		dst = compressor.EncodeAll(data, compressor.EncodeAll(heads, dst))
		// A large payload that hardly shrinks, as in most files, is not worth decompressing at every hop.
		worthwhile := size
		if len(data) > BlockBytes {
			worthwhile -= size / 256
		}
		if len(dst)-start < worthwhile {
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
