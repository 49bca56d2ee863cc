package positions

import (
	"iter"
	"math/bits"
)

// A Reader looks up positions in a set. It is fastest when the positions are looked up in order.
type Reader struct {
	// load returns the chunk (the bits for 1,024 positions) with a given number, or nil if that chunk is empty.
	load   func(number uint64) *chunk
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
