package journal

import "sync"

// maxLent is the largest number of pooled read buffers that one Buffers holds. A long scan allocates any further
// buffers normally, so that the garbage collector can free them.
const maxLent = 16

type window [readAhead]byte

var spareWindows = sync.Pool{New: func() any { return new(window) }}

// Buffers is memory that scans read into, and that later scans can reuse. The zero value is ready to use. A Buffers is
// for one goroutine.
type Buffers struct {
	// Brief, if set, lends a whole buffer even for a small read. Set it only if Free is called soon.
	Brief bool

	lent []*window
}

// take returns a buffer of n bytes, which is not zeroed. A nil Buffers allocates a new buffer each time.
func (b *Buffers) take(n int64) []byte {
	if b == nil || n > readAhead || (n < readAhead && !b.Brief) || len(b.lent) == maxLent {
		return make([]byte, n)
	}
	w := spareWindows.Get().(*window)
	b.lent = append(b.lent, w)
	return w[:n]
}

// Free gives the memory back for reuse. The entries that were read into b must not be used afterwards.
func (b *Buffers) Free() {
	for _, w := range b.lent {
		spareWindows.Put(w)
	}
	b.lent = nil
}
