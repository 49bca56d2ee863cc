// Package positions holds sets of journal positions: in memory as a [Bitmap], and in a journal's
// notes as a [Set], which changes atomically with whatever else a commit holds.
//
// Each note covers one chunk of 1,024 positions. Its key is the set's prefix and the
// chunk's number in hex. Its value is the chunk's bitmap without the zero bytes at
// either end, after one byte that counts the bytes cut from the front. For example, a
// chunk with only position 17 is stored as 2, 0x02. The single byte 128 stands for a
// full chunk.
package positions

import (
	"bytes"
	"encoding/binary"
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

// with returns a copy of c in which the positions of a run are set, if fill is 0xff,
// or cleared, if fill is 0. The run must lie within the chunk.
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
