package driver

import (
	"context"
	"log/slog"
	"time"

	"github.com/relay/relay/loop"
)

// haltGrace is how long a running send or read may continue after its destination is told to stop. It is then
// cancelled.
const haltGrace = time.Second

// Tasks starts and stops one destination's work: its tasks, which run on the event loop, and the jobs that those tasks
// give to workers.
type Tasks struct {
	loop    *loop.Loop
	Pool    *loop.Pool
	log     *slog.Logger
	Wake    loop.Signal // fires when something that the tasks wait for may have happened
	run     *run        // the state of the running tasks; nil while they are stopped
	Trouble error       // the error of the latest step, while its task pauses before trying again; otherwise nil
	ended   func()      // called each time all tasks and jobs have stopped; may be nil

	interrupts int // how many times interrupt has been called
}

// A run is one period in which a destination's tasks are running. It starts at Tasks.Begin, and ends when the last task
// or job has finished.
type run struct {
	ctx     context.Context
	cancel  context.CancelFunc
	busy    int // how many tasks and jobs have not finished yet
	halting bool
	done    chan struct{}
}

// NewTasks returns the manager of one destination's tasks, which are not running yet. Their jobs will run on the given
// pool of workers.
func NewTasks(l *loop.Loop, pool *loop.Pool, log *slog.Logger) *Tasks {
	return &Tasks{loop: l, Pool: pool, log: log}
}

// Running reports whether the tasks are running. After End, it stays true until the last task or job has finished.
func (ts *Tasks) Running() bool { return ts.run != nil }

// Halting reports whether the destination's tasks have been told to stop. Call it only while they are still running.
func (ts *Tasks) Halting() bool { return ts.run.halting }

// Context returns the context for the jobs of a destination's tasks. It is cancelled shortly after the tasks are told
// to stop. Call Context only while the tasks are running.
func (ts *Tasks) Context() context.Context { return ts.run.ctx }

// OnEnd registers fn, which is called each time the last running task or job has finished.
func (ts *Tasks) OnEnd(fn func()) { ts.ended = fn }

// Add registers outside work that the tasks must wait for. Running stays true until the caller calls done.
func (ts *Tasks) Add() (done func()) {
	r := ts.run
	r.busy++
	return func() { ts.done(r) }
}

// Begin marks the tasks as running, so that Repeat and Submit may be used, and returns true. If they are already
// running, it does nothing and returns false.
func (ts *Tasks) Begin() bool {
	if ts.run != nil {
		return false
	}
	ts.run = &run{done: make(chan struct{})}
	ts.run.ctx, ts.run.cancel = context.WithCancel(context.Background())
	return true
}

// Repeat starts a task that calls step again and again, until End is called. The task then calls finish, unless finish
// is nil. After a step has failed, the task pauses for TroubleRetry.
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
			ts.Trouble = nil // Clear the error before the next step, because a step with no work may never return.
		}
		if finish != nil {
			finish(t)
		}
	})
}

// Whenever starts a task that runs work each time that due returns true, until End is called. It calls due at once,
// after each work, at each Wake signal, and when the wait that due last returned has passed. A zero wait means no
// timeout.
//
// No task exists in between, which saves a stack for each of a fleet's thousands of sites.
func (ts *Tasks) Whenever(name string, due func() (now bool, wait time.Duration), work func(*loop.Task)) {
	r := ts.run
	var check func()
	check = func() {
		if ts.run != r || r.halting {
			return
		}
		if now, wait := due(); !now {
			ts.Wake.Then(ts.loop, wait, name, check)
			return
		}
		r.busy++
		ts.loop.Go(name, func(t *loop.Task) {
			defer ts.done(r)
			work(t)
			if t.Context().Err() == nil {
				check()
			}
		})
	}
	ts.loop.Post(name, check)
}

// Rest sleeps for the given length of time. It ignores the Wake signal, but returns early if the tasks are told to
// stop, or are interrupted.
func (ts *Tasks) Rest(t *loop.Task, length time.Duration) {
	until := time.Now().Add(length)
	interrupts := ts.interrupts
	for time.Until(until) > 0 && ts.Wait(t, time.Until(until)) == nil {
		if ts.run.halting || ts.interrupts != interrupts {
			return
		}
	}
}

// interrupt ends the present Wait or Rest of each task.
func (ts *Tasks) interrupt() {
	ts.interrupts++
	ts.Wake.Notify()
}

// Wait blocks until the Wake signal fires, or until limit has passed. A zero limit means no timeout. Wait returns at
// once if the tasks have been told to stop.
func (ts *Tasks) Wait(t *loop.Task, limit time.Duration) error {
	if ts.run.halting {
		return nil
	}
	return ts.Wake.Wait(t, limit)
}

// End tells the tasks to stop. It returns a channel that is closed once the last task or job has finished.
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

// Submit gives a job to the destination's workers. When the tasks are told to stop, they count as running until the job
// has finished.
func Submit[T any](ctx context.Context, ts *Tasks, job func(context.Context) (T, error)) *loop.Future[T] {
	return submitTo(ctx, ts, ts.Pool, job)
}

// SubmitApart is like Submit, for a job that waits for the network. The job gets a new worker of its own, so that it
// does not occupy a worker that all sites of a destination share.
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

// Do runs a job on a worker, and waits for its result. If the tasks are told to stop, the job is cancelled after a
// short grace period.
func (ts *Tasks) Do(t *loop.Task, job func(context.Context) error) error {
	return ts.await(ts.run.ctx, t, job)
}

// Complete runs a job on a worker, and waits for its result. Telling the tasks to stop does not cancel the job. The job
// is cancelled only if the event loop stops.
func (ts *Tasks) Complete(t *loop.Task, job func(context.Context) error) error {
	return ts.await(t.Context(), t, job)
}

func (ts *Tasks) await(ctx context.Context, t *loop.Task, job func(context.Context) error) error {
	_, err := Submit(ctx, ts, func(ctx context.Context) (struct{}, error) { return struct{}{}, job(ctx) }).Await(t)
	return err
}
