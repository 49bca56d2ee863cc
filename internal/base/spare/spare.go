// Package spare keeps large temporary objects, such as buffers, for reuse.
package spare

import (
	"sync"
	"sync/atomic"
)

// A Pool is a sync.Pool that always keeps one object. A plain sync.Pool loses its
// objects when garbage collection is frequent, and allocating a large object again
// triggers the next collection.
type Pool[T any] struct {
	New func() *T

	kept   atomic.Pointer[T]
	others sync.Pool
}

// Get takes an object from the pool, or makes one with New if the pool is empty. Only the caller uses the object until
// it calls Put.
func (p *Pool[T]) Get() *T {
	if x := p.kept.Swap(nil); x != nil {
		return x
	}
	if x, ok := p.others.Get().(*T); ok {
		return x
	}
	return p.New()
}

// Put returns an object to the pool for reuse.
func (p *Pool[T]) Put(x *T) {
	if !p.kept.CompareAndSwap(nil, x) {
		p.others.Put(x)
	}
}
