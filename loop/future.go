package loop

import "context"

// A Future is the result of a job that runs in a [Pool]. The result is handed to the event loop when the job ends.
type Future[T any] struct {
	pool *Pool
	fn   func(context.Context) (T, error)

	// The worker writes value and err. The loop reads them once done is set.
	value T
	err   error

	done      bool
	callbacks []func(T, error)
	completed Signal
}

// Submit queues fn to run on a worker of p. The context that fn receives is cancelled when ctx ends, when the loop
// shuts down, or when fn returns.
//
// In three cases the future fails and fn does not run. If ctx has ended by the time a worker is free, the error is that
// of ctx. During shutdown, the error is [context.Canceled]. After [Pool.Close], the error is [ErrPoolClosed].
func Submit[T any](ctx context.Context, p *Pool, fn func(context.Context) (T, error)) *Future[T] {
	f := &Future[T]{pool: p, fn: fn}
	if err := p.enqueue(ctx, f); err != nil {
		f.err = err
		f.done = true
	}
	return f
}

func (f *Future[T]) run(ctx context.Context) {
	f.err = ctx.Err()
	if f.err == nil {
		f.value, f.err = f.fn(ctx)
	}
	f.fn = nil
}

func (f *Future[T]) complete() {
	f.pool.loop.jobs--
	f.done = true
	f.completed.Notify()
	for _, fn := range f.callbacks {
		fn(f.value, f.err)
	}
	f.callbacks = nil
}

// Await suspends the task until the job has finished, and returns the job's result. If
// t is cancelled, Await fails at once, although the job may still be running. The task
// must then not touch any data that it shared with the job.
func (f *Future[T]) Await(t *Task) (T, error) {
	err := t.ctx.Err()
	if !f.done {
		err = f.completed.Wait(t, 0)
	}
	if err != nil {
		var zero T
		return zero, err
	}
	return f.value, f.err
}

// Then arranges for fn to be called on the loop with the job's result, never before
// the current event has ended. Shutdown waits for every job that a pool accepted, and
// for its callbacks.
func (f *Future[T]) Then(fn func(T, error)) {
	if f.done {
		f.pool.loop.Post(f.pool.name, func() { fn(f.value, f.err) })
		return
	}
	f.callbacks = append(f.callbacks, fn)
}
