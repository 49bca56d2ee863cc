// Package positions holds sets of journal positions: in memory as a [Bitmap], and in a journal's
// notes as a [Set], which changes atomically with whatever else a commit holds.
//
// Each note covers 1,024 positions, under the set's prefix and the chunk's number in hex. Its
// value is a bitmap without the zero bytes at either end, behind one byte that counts those cut
// from the front. That byte alone, as 128, stands for all 1,024.
package positions

import (
	"bytes"
	"encoding/binary"
	"iter"
	"math/bits"

	"github.com/relay/relay/envelope"
)

const chunkSize = 1024

type chunk [chunkSize / 8]byte

// full is the chunk with every position. It never changes.
var full = new(chunk{}.with(envelope.Run{End: chunkSize}, 0xff))

func decode(note []byte) (c chunk) {
	if len(note) == 1 && int(note[0]) == len(c) {
		return *full
	}
	if len(note) > 0 && int(note[0]) < len(c) {
		copy(c[note[0]:], note[1:])
	}
	return c
}

func (c *chunk) encode() []byte {
	if *c == *full {
		return []byte{byte(len(c))}
	}
	rest := bytes.TrimLeft(c[:], "\x00")
	if len(rest) == 0 {
		return nil
	}
	return append([]byte{byte(len(c) - len(rest))}, bytes.TrimRight(rest, "\x00")...)
}

func (c *chunk) has(position uint64) bool { return c[position%chunkSize/8]&(1<<(position%8)) != 0 }
func (c *chunk) add(position uint64)      { c[position%chunkSize/8] |= 1 << (position % 8) }
func (c *chunk) remove(position uint64)   { c[position%chunkSize/8] &^= 1 << (position % 8) }

// with returns c with the positions of a run, which lies within it, set as the bits of fill are.
func (c chunk) with(r envelope.Run, fill byte) chunk {
	for p := r.First; p < r.End; {
		n := min(8-p%8, r.End-p)
		mask := byte(1<<n-1) << (p % 8)
		at := &c[p%chunkSize/8]
		*at = *at&^mask | fill&mask
		p += n
	}
	return c
}

// first returns the first position of a chunk that is not empty, given its number.
func (c *chunk) first(number uint64) uint64 {
	i := len(c) - len(bytes.TrimLeft(c[:], "\x00"))
	return number*chunkSize + uint64(8*i+bits.TrailingZeros8(c[i]))
}

func (c *chunk) count() (n uint64) {
	for i := 0; i < len(c); i += 8 {
		n += uint64(bits.OnesCount64(binary.LittleEndian.Uint64(c[i:])))
	}
	return n
}

// A Reader reads a set of positions, quickly when they come in order.
type Reader struct {
	load   func(number uint64) *chunk // nil for an empty chunk
	number uint64
	loaded bool
	chunk  *chunk
}

func (r *Reader) at(position uint64) *chunk {
	if number := position / chunkSize; !r.loaded || r.number != number {
		r.number = number
		r.loaded = true
		r.chunk = r.load(number)
	}
	return r.chunk
}

// Has reports whether a position is in the set.
func (r *Reader) Has(position uint64) bool {
	c := r.at(position)
	return c != nil && c.has(position)
}

// All yields the set's positions in [from, to), in order.
func (r *Reader) All(from, to uint64) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for p := from; p < to; p++ {
			switch c := r.at(p); {
			case c == nil:
				p |= chunkSize - 1
			case c.has(p) && !yield(p):
				return
			}
		}
	}
}

// Any reports whether the set has a position in [from, to).
func (r *Reader) Any(from, to uint64) bool {
	for range r.All(from, to) {
		return true
	}
	return false
}

// Count returns how many positions the set has in [from, to).
func (r *Reader) Count(from, to uint64) (n int) {
	for p := from; p < to; p++ {
		switch c := r.at(p); {
		case c == nil:
			p |= chunkSize - 1
		case p%8 == 0 && p+8 <= to:
			n += bits.OnesCount8(c[p%chunkSize/8])
			p += 7
		case c.has(p):
			n++
		}
	}
	return n
}

// Hash spreads a position over 64 bits, so that sums over different sets differ.
func Hash(position uint64) uint64 {
	x := (position + 1) * 0x9e3779b97f4a7c15
	x = (x ^ x>>32) * 0xd6e8feb86659fd93
	return x ^ x>>32
}
