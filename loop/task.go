package loop

import (
	"context"
	"fmt"
	"iter"
	"runtime/debug"
	"slices"
	"time"
)

// A Task is a coroutine on the loop. It runs alone until it awaits, through
// [Task.Sleep], [Signal.Wait] or [Future.Await]. Other events run meanwhile,
// so the loop's state may have changed when the await returns.
//
// Only the task's own function may await with it. An await fails only when the
// task has been cancelled, with [context.Canceled]; the task should then return.
type Task struct {
	loop      *Loop
	name      string
	ctx       context.Context
	cancel    context.CancelFunc
	goroutine goroutineID
	next      func() (struct{}, bool) // switches from the loop to the task
	yield     func(struct{}) bool     // switches from the task to the loop
	asleep    bool                    // the task is in an await, and has not been woken yet
}

// Go queues fn to start as a task. A task that is cancelled before it starts,
// or made during shutdown, still runs, and finds that its awaits fail. A panic
// in fn comes out of [Loop.Run] with the task's name and stack.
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
	// The coroutine always runs to its end, so Pull's stop is not needed.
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

// resume runs the task up to its next await or its return.
func (t *Task) resume() {
	if _, alive := t.next(); !alive {
		t.cancel()
		delete(t.loop.tasks, t)
	}
}

// suspend returns control to the loop until wake is called. Before the task awaits
// again, the caller must cancel every other timer or signal that could wake the task.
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

// Cancel ends the task's context, and fails its current await and all later ones.
func (t *Task) Cancel() {
	t.cancel()
	t.wake()
}

// Context returns a context that ends when the task is cancelled or returns.
func (t *Task) Context() context.Context { return t.ctx }

// Sleep suspends the task for d. With no delay, it only lets waiting events run first.
func (t *Task) Sleep(d time.Duration) error {
	defer t.loop.After(d, t.name, t.wake).Stop()
	return t.suspend()
}

// A Signal lets tasks wait for a change in the loop's state. It has no memory,
// so a task checks its condition, waits, and checks again. The zero value is
// ready for use.
type Signal struct {
	waiting []*Task
}

// Notify wakes the tasks that are waiting now. They resume after the current
// event, in the order in which they began to wait.
func (s *Signal) Notify() {
	for _, t := range s.waiting {
		t.wake()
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
	if i := slices.Index(s.waiting, t); i >= 0 {
		s.waiting = slices.Delete(s.waiting, i, i+1)
	}
	return err
}
