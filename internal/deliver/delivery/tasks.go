package delivery

import (
	"context"
	"log/slog"
	"time"

	"github.com/relay/relay/loop"
)

// haltGrace is how long a batch or a read that is under way gets to finish at a halt.
const haltGrace = time.Second

// tasks runs one destination's tasks and their jobs, and halts them.
type tasks struct {
	loop    *loop.Loop
	pool    *loop.Pool
	log     *slog.Logger
	wake    loop.Signal // something that the tasks wait for may have happened
	run     *run        // nil while they are halted
	trouble error       // why a step has just failed
	ended   func()      // is called at the end of each run; may be nil
}

// A run lasts from a start to the end of a halt.
type run struct {
	ctx     context.Context
	cancel  context.CancelFunc
	busy    int
	halting bool
	done    chan struct{}
}

// begin reports whether it began a run, which it does unless there is one.
func (ts *tasks) begin() bool {
	if ts.run != nil {
		return false
	}
	ts.run = &run{done: make(chan struct{})}
	ts.run.ctx, ts.run.cancel = context.WithCancel(context.Background())
	return true
}

// repeat runs step, as a task, until the halt, and then finish, which may be nil.
func (ts *tasks) repeat(name string, step func(*loop.Task) error, finish func(*loop.Task)) {
	r := ts.run
	r.busy++
	ts.loop.Go(name, func(t *loop.Task) {
		defer ts.done(r)
		for failing := false; !r.halting && t.Context().Err() == nil; {
			err := step(t)
			if err == nil || r.halting || t.Context().Err() != nil {
				failing = false
				continue
			}
			if !failing {
				ts.log.Error("cannot work on the backlog", "error", err)
			}
			ts.trouble = err
			failing = true
			ts.rest(t, troubleRetry)
			ts.trouble = nil // now, since a step that finds nothing to do may wait for ever
		}
		if finish != nil {
			finish(t)
		}
	})
}

// rest waits for a time that only a halt cuts short.
func (ts *tasks) rest(t *loop.Task, length time.Duration) {
	until := time.Now().Add(length)
	for time.Until(until) > 0 && ts.wait(t, time.Until(until)) == nil && !ts.run.halting {
		continue
	}
}

// wait waits to be woken, or for a limit unless that is zero.
func (ts *tasks) wait(t *loop.Task, limit time.Duration) error {
	if ts.run.halting {
		return nil
	}
	return ts.wake.Wait(t, limit)
}

// end halts the run, and returns a channel that is closed once its last job is over.
func (ts *tasks) end() <-chan struct{} {
	r := ts.run
	if r == nil {
		r = &run{done: make(chan struct{})}
		close(r.done)
	} else if !r.halting {
		r.halting = true
		ts.loop.After(haltGrace, "halt", r.cancel)
		ts.wake.Notify()
	}
	return r.done
}

func (ts *tasks) done(r *run) {
	r.busy--
	if r.busy == 0 {
		r.cancel()
		ts.run = nil
		close(r.done)
		if ts.ended != nil {
			ts.ended()
		}
	}
}

// submit gives a job to the workers. A halt waits for it.
func submit[T any](ctx context.Context, ts *tasks, job func(context.Context) (T, error)) *loop.Future[T] {
	return submitTo(ctx, ts, ts.pool, job)
}

// submitApart is submit for a job that waits for the network. It gets a worker of its own, so that it
// takes none from a fleet's other sites.
func submitApart[T any](ctx context.Context, o *outlet, job func(context.Context) (T, error)) *loop.Future[T] {
	pool := o.Loop.NewPool(o.label, 1)
	defer pool.Close()
	return submitTo(ctx, &o.tasks, pool, job)
}

func submitTo[T any](
	ctx context.Context,
	ts *tasks,
	pool *loop.Pool,
	job func(context.Context) (T, error),
) *loop.Future[T] {
	r := ts.run
	r.busy++
	f := loop.Submit(ctx, pool, job)
	f.Then(func(T, error) { ts.done(r) })
	return f
}

// do runs a job on the workers, and awaits it. A halt cancels it after a grace.
func (ts *tasks) do(t *loop.Task, job func(context.Context) error) error {
	return ts.await(ts.run.ctx, t, job)
}

// complete is do for a job that only the loop's end cancels.
func (ts *tasks) complete(t *loop.Task, job func(context.Context) error) error {
	return ts.await(t.Context(), t, job)
}

func (ts *tasks) await(ctx context.Context, t *loop.Task, job func(context.Context) error) error {
	_, err := submit(ctx, ts, func(ctx context.Context) (struct{}, error) { return struct{}{}, job(ctx) }).Await(t)
	return err
}
