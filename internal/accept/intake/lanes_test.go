package intake

import (
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestALaneAdmitsOneBatchAtATimeAndIsThenForgotten(t *testing.T) {
	var locks laneLocks
	var counts [3]int
	var batches sync.WaitGroup
	for i := range 300 {
		batches.Go(func() {
			defer locks.lock(uint64(i % 3))()
			n := counts[i%3]
			runtime.Gosched()
			counts[i%3] = n + 1
		})
	}
	batches.Wait()
	assert.Equal(t, [3]int{100, 100, 100}, counts)
	assert.Empty(t, locks.held)
}
