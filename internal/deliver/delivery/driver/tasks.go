package driver

import (
	"context"
	"log/slog"
	"time"

	"github.com/relay/relay/loop"
)

// haltGrace is how long a batch or a read that is under way gets to finish at a halt.
const haltGrace = time.Second

// Tasks runs one destination's tasks and their jobs, and halts them.
type Tasks struct {
	loop    *loop.Loop
	Pool    *loop.Pool
	log     *slog.Logger
	Wake    loop.Signal // fires when something that the tasks wait for may have happened
	run     *run        // nil while the tasks are halted
	Trouble error       // why a step has just failed
	ended   func()      // is called at the end of each run; may be nil
}

// A run lasts from a start to the end of a halt.
type run struct {
	ctx     context.Context
	cancel  context.CancelFunc
	busy    int // how many tasks and jobs are not over
	halting bool
	done    chan struct{}
}

// NewTasks returns tasks that are halted. Their jobs run on pool.
func NewTasks(l *loop.Loop, pool *loop.Pool, log *slog.Logger) *Tasks {
	return &Tasks{loop: l, Pool: pool, log: log}
}

// Running reports whether a run has begun and is not yet over. A run that is halting still runs.
func (ts *Tasks) Running() bool { return ts.run != nil }

// Halting reports whether the run has been told to end. It must only be called during a run.
func (ts *Tasks) Halting() bool { return ts.run.halting }

// Context returns the run's context, which a halt cancels after a grace. It must only be called during a run.
func (ts *Tasks) Context() context.Context { return ts.run.ctx }

// OnEnd has fn called at the end of each run.
func (ts *Tasks) OnEnd(fn func()) { ts.ended = fn }

// Add keeps the run from ending until done is called.
func (ts *Tasks) Add() (done func()) {
	r := ts.run
	r.busy++
	return func() { ts.done(r) }
}

// Begin begins a run, unless there is one. It reports whether it did.
func (ts *Tasks) Begin() bool {
	if ts.run != nil {
		return false
	}
	ts.run = &run{done: make(chan struct{})}
	ts.run.ctx, ts.run.cancel = context.WithCancel(context.Background())
	return true
}

// Repeat starts a task that calls step again and again, until the halt. The task then calls finish, unless that is
// nil. After a step has failed, the task rests for TroubleRetry.
func (ts *Tasks) Repeat(name string, step func(*loop.Task) error, finish func(*loop.Task)) {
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
			ts.Trouble = err
			failing = true
			ts.Rest(t, TroubleRetry)
			ts.Trouble = nil // It is cleared now, since a step that finds nothing to do may wait for ever.
		}
		if finish != nil {
			finish(t)
		}
	})
}

// Rest waits for a time that only a halt cuts short.
func (ts *Tasks) Rest(t *loop.Task, length time.Duration) {
	until := time.Now().Add(length)
	for time.Until(until) > 0 && ts.Wait(t, time.Until(until)) == nil && !ts.run.halting {
		continue
	}
}

// Wait waits to be woken, or for a limit unless that is zero.
func (ts *Tasks) Wait(t *loop.Task, limit time.Duration) error {
	if ts.run.halting {
		return nil
	}
	return ts.Wake.Wait(t, limit)
}

// End halts the run, and returns a channel that is closed once its last job is over.
func (ts *Tasks) End() <-chan struct{} {
	r := ts.run
	if r == nil {
		r = &run{done: make(chan struct{})}
		close(r.done)
	} else if !r.halting {
		r.halting = true
		ts.loop.After(haltGrace, "halt", r.cancel)
		ts.Wake.Notify()
	}
	return r.done
}

func (ts *Tasks) done(r *run) {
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

// Submit gives a job to the workers. A halt waits for the job.
func Submit[T any](ctx context.Context, ts *Tasks, job func(context.Context) (T, error)) *loop.Future[T] {
	return submitTo(ctx, ts, ts.Pool, job)
}

// SubmitApart is Submit for a job that waits for the network. It gets a worker of its own, so that it
// takes none from a fleet's other sites.
func SubmitApart[T any](ctx context.Context, d *Destination, job func(context.Context) (T, error)) *loop.Future[T] {
	pool := d.Node.Loop.NewPool(d.Label, 1)
	defer pool.Close()
	return submitTo(ctx, d.Tasks, pool, job)
}

func submitTo[T any](
	ctx context.Context, ts *Tasks, pool *loop.Pool, job func(context.Context) (T, error),
) *loop.Future[T] {
	r := ts.run
	r.busy++
	f := loop.Submit(ctx, pool, job)
	f.Then(func(T, error) { ts.done(r) })
	return f
}

// Do runs a job on the workers, and awaits it. A halt cancels it after a grace.
func (ts *Tasks) Do(t *loop.Task, job func(context.Context) error) error {
	return ts.await(ts.run.ctx, t, job)
}

// Complete is Do for a job that only the loop's end cancels.
func (ts *Tasks) Complete(t *loop.Task, job func(context.Context) error) error {
	return ts.await(t.Context(), t, job)
}

func (ts *Tasks) await(ctx context.Context, t *loop.Task, job func(context.Context) error) error {
	_, err := Submit(ctx, ts, func(ctx context.Context) (struct{}, error) { return struct{}{}, job(ctx) }).Await(t)
	return err
}
