package envelope

import (
	"slices"
	"sync"
)

// An Arena is memory for the blocks of one request, which a later request can reuse. Its zero value is
// ready to use, by one goroutine. A nil one leaves every block to the collector.
type Arena struct {
	slab *[BlockBytes]byte
	used int
}

var slabs = sync.Pool{New: func() any { return new([BlockBytes]byte) }}

// Pack is the function Pack, for a block that lasts until Release.
func (a *Arena) Pack(envelopes []Envelope) (Block, int) { return pack(a, envelopes, TightBytes) }

// keep copies a block. A small one takes no slab, since very many small requests may be under way.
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

// Release ends the life of the arena's blocks.
func (a *Arena) Release() {
	if a.slab != nil {
		slabs.Put(a.slab)
	}
	*a = Arena{}
}
