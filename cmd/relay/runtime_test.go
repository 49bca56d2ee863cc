package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestThePacerAllowsMoreGarbageOnlyWhileCollectingIsCostly(t *testing.T) {
	t.Parallel()
	const live = 5 << 20
	p := &pacer{at: time.Unix(0, 0)}
	collect := func(live uint64, share float64) (percent int) {
		for range 50 {
			percent = p.percent(live, p.busy+share, p.at.Add(time.Second))
		}
		return percent
	}
	assert.Equal(t, 100*leastGarbage/live, collect(live, 0.01))
	assert.Equal(t, 100*mostGarbage/live, collect(live, 0.5))
	assert.Equal(t, 100*leastGarbage/live, collect(live, 0.01))
	assert.Equal(t, 100*(16<<20-smallHeap)/(16<<20), collect(16<<20, 0.01))
	assert.Equal(t, 100*freeGarbage/(48<<20), collect(48<<20, 0.01))
	assert.Equal(t, 25, collect(1<<30, 0.5))

	p.stacks = smallStacks + 8<<20
	assert.Equal(t, 50, collect(32<<20, 0.5), "stacks take a part of the allowed growth")
	p.stacks = 1 << 30
	assert.Equal(t, 12, collect(32<<20, 0.5))
}

func TestThePacerIgnoresABurst(t *testing.T) {
	t.Parallel()
	const live = 4 << 20
	p := &pacer{at: time.Unix(0, 0)}
	for i := range 10 {
		busy := time.Duration(i) * 5 * time.Millisecond
		assert.Equal(t, 100*leastGarbage/live, p.percent(live, busy.Seconds(), time.Unix(0, 0).Add(busy)))
	}
}
