// Package group lets concurrent callers share one expensive step, such as an fsync.
package group

import (
	"errors"
	"runtime"
	"sync"
)

// errPanicked is the error that waiting callers get if the flush function that they share panics. It is stored as their
// result before the flush runs, and is replaced when the flush returns.
var errPanicked = errors.New("the shared flush panicked")

// A Queue lets concurrent callers share one call of a flush function, such as an fsync. The items that arrive while one
// flush runs form a group, and the next flush gets the whole group. A Queue has no goroutine: the first caller of each
// group runs the flush, and the group's other callers wait. A caller that is alone is not delayed.
type Queue[T any] struct {
	flush func([]T) error
	turn  chan struct{}

	mu   sync.Mutex
	open *gathering[T]
}

type gathering[T any] struct {
	items []T
	done  chan struct{}
	err   error
}

// New returns a Queue that passes each group of items to flush. Calls of flush never overlap.
func New[T any](flush func([]T) error) *Queue[T] {
	return &Queue[T]{flush: flush, turn: make(chan struct{}, 1)}
}

// Do adds item to the next call of the flush function, waits for that call to finish, and returns its error.
func (q *Queue[T]) Do(item T) error {
	q.mu.Lock()
	first := q.open == nil
	if first {
		q.open = &gathering[T]{done: make(chan struct{}), err: errPanicked}
	}
	g := q.open
	g.items = append(g.items, item)
	q.mu.Unlock()

	if !first {
		<-g.done
		return g.err
	}
	defer close(g.done)
	q.Alone(func() {
		runtime.Gosched() // yield, so that other goroutines can still add their items to this flush
		q.mu.Lock()
		q.open = nil
		q.mu.Unlock()
		g.err = q.flush(g.items)
	})
	return g.err
}

// Alone runs fn while no flush is running.
func (q *Queue[T]) Alone(fn func()) {
	q.turn <- struct{}{}
	defer func() { <-q.turn }()
	fn()
}
