package loop

import (
	"context"
	"fmt"
	"iter"
	"runtime/debug"
	"slices"
	"time"
)

// A Task is a coroutine on the loop. Nothing else runs on the loop until the task awaits, which means that it calls
// [Task.Sleep], [Signal.Wait] or [Future.Await]. Other events run during an await, so the loop's state may have changed
// when the await returns.
//
// Only the task's own function may pass the Task to those calls. An await fails only when the task has been cancelled,
// with [context.Canceled]. The task should then return.
type Task struct {
	loop      *Loop
	name      string
	ctx       context.Context
	cancel    context.CancelFunc
	goroutine goroutineID
	next      func() (struct{}, bool) // switches from the loop to the task
	yield     func(struct{}) bool     // switches from the task to the loop
	asleep    bool                    // true while the task is suspended and nothing has woken it yet
}

// Go queues fn to start as a task. A task that is cancelled before it starts, or is made during shutdown, still runs,
// but each Sleep, Wait or Await in it fails at once. If fn panics, [Loop.Run] panics with the task's name and stack.
func (l *Loop) Go(name string, fn func(*Task)) *Task {
	t := &Task{loop: l, name: name}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	if l.stopping {
		t.cancel()
	}
	l.tasks[t] = struct{}{}
	l.Post(name, func() { t.start(fn) })
	return t
}

func (t *Task) start(fn func(*Task)) {
	// The coroutine always runs to its end, so the stop function that iter.Pull returns is not needed.
	t.next, _ = iter.Pull(func(yield func(struct{}) bool) {
		defer t.keepStack()
		t.yield = yield
		t.goroutine = currentGoroutine()
		t.loop.meter.moveTo(t.goroutine)
		fn(t)
	})
	t.resume()
}

// keepStack adds the task's stack to a panic. iter.Pull raises the panic again on the
// loop's goroutine, whose stack does not show the cause.
func (t *Task) keepStack() {
	if cause := recover(); cause != nil {
		panic(fmt.Sprintf("task %q: %v\n\n%s", t.name, cause, debug.Stack()))
	}
}

// resume runs the task until the task suspends itself again or returns.
func (t *Task) resume() {
	if _, alive := t.next(); !alive {
		t.cancel()
		delete(t.loop.tasks, t)
	}
}

// suspend pauses the task, and returns control to the loop until t.wake is called. Afterwards the caller must remove
// every timer or signal that it set up to wake the task. Otherwise a leftover one would end the task's next wait too
// early.
func (t *Task) suspend() error {
	if t.ctx.Err() == nil {
		t.asleep = true
		t.yield(struct{}{})
		t.loop.meter.moveTo(t.goroutine)
	}
	return t.ctx.Err()
}

func (t *Task) wake() {
	if t.asleep {
		t.asleep = false
		t.loop.Post(t.name, t.resume)
	}
}

// Cancel ends the task's context. The task's current Sleep, Wait or Await fails, and so does every later one.
func (t *Task) Cancel() {
	t.cancel()
	t.wake()
}

// Context returns a context that ends when the task is cancelled or returns.
func (t *Task) Context() context.Context { return t.ctx }

// Sleep suspends the task for d. If d is zero, Sleep only lets the events that are already queued run first.
func (t *Task) Sleep(d time.Duration) error {
	defer t.loop.After(d, t.name, t.wake).Stop()
	return t.suspend()
}

// A Signal lets tasks wait for a change in the loop's state. A Notify that comes while no task is waiting is lost. So a
// task must check the state that it needs, wait, and check again. The zero value is ready for use.
type Signal struct {
	waiting []waiter
}

// A waiter is a task in [Signal.Wait], or a function that was passed to [Signal.Then].
type waiter interface{ wake() }

// Notify wakes the tasks that are waiting now. They resume after the current
// event, in the order in which they began to wait.
func (s *Signal) Notify() {
	for _, w := range s.waiting {
		w.wake()
	}
	clear(s.waiting)
	s.waiting = s.waiting[:0]
}

// Wait suspends the task until the next [Signal.Notify] or, if limit is positive,
// until limit has passed. It returns nil in both cases.
func (s *Signal) Wait(t *Task, limit time.Duration) error {
	if limit > 0 {
		defer t.loop.After(limit, t.name, t.wake).Stop()
	}
	s.waiting = append(s.waiting, t)
	err := t.suspend()
	s.remove(t)
	return err
}

func (s *Signal) remove(w waiter) {
	if i := slices.Index(s.waiting, w); i >= 0 {
		s.waiting = slices.Delete(s.waiting, i, i+1)
	}
}

// Then runs fn on the loop once, at the moment at which [Signal.Wait] would return. It needs no task, and so no stack,
// while it waits. Shutdown does not wait for fn.
func (s *Signal) Then(l *Loop, limit time.Duration, name string, fn func()) {
	c := &callback{loop: l, name: name, fn: fn}
	if limit > 0 {
		c.timer = l.After(limit, name, func() {
			s.remove(c)
			fn()
		})
	}
	s.waiting = append(s.waiting, c)
}

type callback struct {
	loop  *Loop
	name  string
	fn    func()
	timer *Timer // nil if the wait has no limit
}

func (c *callback) wake() {
	c.timer.Stop()
	c.loop.Post(c.name, c.fn)
}
