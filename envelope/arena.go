package envelope

import (
	"slices"
	"sync"

	"github.com/relay/relay/internal/base/spare"
)

// An Arena is memory for the blocks of one request, which a later request can reuse.
// The zero value is ready for use by one goroutine. A nil Arena allocates each block
// on the heap.
type Arena struct {
	slab  *[BlockBytes]byte
	used  int
	large []*[]byte // the buffers of the blocks that are larger than a slab
}

var slabs = sync.Pool{New: func() any { return new([BlockBytes]byte) }}

// Pack works like the function [Pack], but the block is valid only until [Arena.Free] is called.
func (a *Arena) Pack(envelopes []Envelope) (Block, int) { return pack(a, envelopes, TightBytes) }

// keep returns a copy of a block. The copy is in the arena's slab (one pooled buffer of BlockBytes) if it fits there,
// and otherwise on the heap. A small block never makes the arena take a slab from the pool: very many small requests
// may be in progress, and each would hold a whole slab.
func (a *Arena) keep(b Block) Block {
	if a == nil || a.used+len(b) > BlockBytes || (a.slab == nil && b.Size() < TightBytes) {
		return slices.Clone(b)
	}
	if a.slab == nil {
		a.slab = slabs.Get().(*[BlockBytes]byte)
	}
	start := a.used
	a.used += copy(a.slab[start:], b)
	return a.slab[start:a.used:a.used]
}

// take returns an empty buffer with room for n bytes, for a block that is larger than a slab.
func (a *Arena) take(n int) []byte {
	if a == nil {
		return make([]byte, 0, n)
	}
	buffer := spare.Bytes(n)
	a.large = append(a.large, buffer)
	return (*buffer)[:0]
}

// Free gives the arena's memory back for reuse. Its blocks must no longer be used.
func (a *Arena) Free() {
	if a.slab != nil {
		slabs.Put(a.slab)
	}
	for _, buffer := range a.large {
		spare.FreeBytes(buffer)
	}
	*a = Arena{}
}
