package group_test

import (
	"errors"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/internal/base/group"
)

func TestCallersThatWaitShareOneFlushAndItsError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var flushes [][]int
		failure := errors.New("disk failed")
		q := group.New(func(items []int) error {
			flushes = append(flushes, items)
			return failure
		})
		var callers sync.WaitGroup
		q.Alone(func() {
			for i := range 3 {
				callers.Go(func() { assert.ErrorIs(t, q.Do(i), failure) })
				synctest.Wait()
			}
			assert.Empty(t, flushes)
		})
		callers.Wait()
		assert.ErrorIs(t, q.Do(3), failure)
		assert.Equal(t, [][]int{{0, 1, 2}, {3}}, flushes)
	})
}

func TestAFlushThatPanicsIsNobodysSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := group.New(func([]int) error { panic("bug") })
		var callers sync.WaitGroup
		q.Alone(func() {
			callers.Go(func() { assert.Panics(t, func() { _ = q.Do(1) }) })
			synctest.Wait()
			callers.Go(func() { assert.Error(t, q.Do(2)) })
			synctest.Wait()
		})
		callers.Wait()
	})
}
