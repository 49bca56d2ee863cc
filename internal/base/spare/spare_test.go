package spare

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOneObjectOutlastsCollectionsAndIsGivenOutOnce(t *testing.T) {
	p := Pool[int]{New: func() *int { return new(int) }}
	first := p.Get()
	second := p.Get()
	p.Put(first)
	p.Put(second)
	for range 3 {
		runtime.GC()
	}
	assert.Same(t, first, p.Get())
	assert.NotSame(t, first, p.Get())
}
