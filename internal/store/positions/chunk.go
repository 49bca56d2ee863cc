// Package positions holds sets of journal positions. A [Bitmap] is a set in memory. A [Set] is stored in a journal's
// notes (its small key-value store), so it changes atomically with everything else in the same commit.
//
// Each note covers one chunk of 1,024 positions. The note's key is the set's prefix and the chunk's number in hex. The
// value is the chunk's bitmap, with the zero bytes cut from both ends. One byte before the bitmap says how many bytes
// were cut from the front. For example, a chunk with only position 17 is stored as 2, 0x02. The single byte 128 stands
// for a full chunk.
package positions

import (
	"bytes"
	"encoding/binary"
	"math/bits"

	"github.com/relay/relay/envelope"
)

const chunkSize = 1024

type chunk [chunkSize / 8]byte

// full is the chunk in which every position is set. It is shared, and must never change.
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

// with returns a copy of c with the positions in r changed. They are set if fill is 0xff, and cleared if fill is 0. r
// must lie within the chunk.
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

// first returns the lowest position in c. number is c's chunk number. c must not be empty.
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
