// Package group lets concurrent callers share one expensive step, such as an fsync.
package group

import (
	"errors"
	"runtime"
	"sync"
)

// errPanicked is a group's result until its flush returns. So if the flush panics, no
// waiting caller sees success.
var errPanicked = errors.New("the shared flush panicked")

// A Queue gathers the items that arrive while one flush runs, and gives them to the
// next flush. It has no goroutine: the first caller of each group runs the flush for
// the others. A lone caller is not delayed.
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

// New returns a queue that runs one flush at a time.
func New[T any](flush func([]T) error) *Queue[T] {
	return &Queue[T]{flush: flush, turn: make(chan struct{}, 1)}
}

// Do returns the result of a flush that covered item.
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
		runtime.Gosched() // lets callers that are ready to run join this group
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
