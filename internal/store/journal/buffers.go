package journal

import "sync"

// maxLent bounds what one Buffers keeps from the collector, however far its scans go.
const maxLent = 16

type window [readAhead]byte

var spareWindows = sync.Pool{New: func() any { return new(window) }}

// Buffers is memory that scans read into, and that later scans can reuse. Its zero value is ready
// to use, by one goroutine.
type Buffers struct{ lent []*window }

// take returns n bytes, of any content. b may be nil.
func (b *Buffers) take(n int64) []byte {
	if b == nil || n != readAhead || len(b.lent) == maxLent {
		return make([]byte, n)
	}
	w := spareWindows.Get().(*window)
	b.lent = append(b.lent, w)
	return w[:]
}

// Free ends the life of all entries that were read into b.
func (b *Buffers) Free() {
	for _, w := range b.lent {
		spareWindows.Put(w)
	}
	b.lent = nil
}
