package journal

import "github.com/relay/relay/internal/base/spare"

// maxLent is the largest number of pooled read buffers that one Buffers holds. A long scan allocates any further
// buffers normally, so that the garbage collector can free them.
const maxLent = 16

// Buffers is memory that scans read into, and that later scans can reuse. The zero value is ready to use. A Buffers is
// for one goroutine.
type Buffers struct {
	// Brief, if set, lends a whole buffer even for a small read. Set it only if Free is called soon.
	Brief bool
	// OneEntry, if set, makes each entry of a scan valid only until the next. The scan then needs a single buffer.
	OneEntry bool

	lent []*[]byte
}

// take returns a buffer of n bytes, which is not zeroed. A nil Buffers allocates a new buffer each time.
func (b *Buffers) take(n int64) []byte {
	if b != nil && b.OneEntry {
		b.Free()
	}
	if b == nil || (n < readAhead && !b.Brief) || len(b.lent) == maxLent {
		return make([]byte, n)
	}
	buffer := spare.Bytes(int(max(n, readAhead)))
	b.lent = append(b.lent, buffer)
	return (*buffer)[:n]
}

// Free gives the memory back for reuse. The entries that were read into b must not be used afterwards.
func (b *Buffers) Free() {
	for _, buffer := range b.lent {
		spare.FreeBytes(buffer)
	}
	b.lent = nil
}
