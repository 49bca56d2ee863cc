package loop

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// ErrPoolClosed is the result of a job submitted after [Pool.Close].
var ErrPoolClosed = errors.New("the worker pool is closed")

// A Pool runs blocking jobs on worker goroutines, outside the event loop. It runs a limited number of jobs at a time,
// and starts them in the order of submission. Workers start on demand and are reused.
type Pool struct {
	loop *Loop
	name string

	mu      sync.Mutex
	changed sync.Cond // wakes idle workers when they may have something to do
	size    int
	queue   []job
	workers map[*worker]struct{}
	running int
	closed  bool
	aborted bool
}

// A promise is the part of a [Future] that a Pool uses. It lets one pool hold futures with different result types.
type promise interface {
	run(context.Context) // runs the job; called on a worker goroutine
	complete()           // hands the result to those who wait for it; called on the loop, after run
}

type job struct {
	promise
	ctx context.Context
}

// A worker describes one goroutine of a pool. The pool's lock guards it.
type worker struct {
	goroutine goroutineID
	current   attempt // the job that the worker is running; zero while it is idle
}

// An attempt is a job in progress.
type attempt struct {
	ctx       context.Context
	cancel    context.CancelFunc
	started   time.Time
	cancelled time.Time // when the watchdog (see Loop.watch) first saw that ctx had ended
	reported  bool
}

// NewPool returns a pool that runs up to size jobs at a time. A size below 1 is treated as 1.
func (l *Loop) NewPool(name string, size int) *Pool {
	p := &Pool{loop: l, name: name, size: max(size, 1), workers: make(map[*worker]struct{})}
	p.changed.L = &p.mu
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pools = append(l.pools, p)
	return p
}

func (l *Loop) livePools() []*Pool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.pools)
}

// Resize changes how many jobs may run at a time. Running jobs are not interrupted.
func (p *Pool) Resize(size int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.size = max(size, 1)
	p.startWorkers()
	p.changed.Broadcast()
}

// Close makes the pool refuse new jobs, and returns without waiting. Jobs that were already submitted still run. After
// that the workers end, and [Loop.Stats] no longer lists the pool.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.changed.Broadcast()
	p.leaveIfFinished()
}

// abort closes the pool and cancels its jobs, running or queued.
func (p *Pool) abort() {
	p.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.aborted = true
	for w := range p.workers {
		if w.current.cancel != nil {
			w.current.cancel()
		}
	}
}

func (p *Pool) enqueue(ctx context.Context, f promise) error {
	if p.loop.stopping {
		return context.Canceled
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return ErrPoolClosed
	}
	p.loop.jobs++
	p.queue = append(p.queue, job{f, ctx})
	p.startWorkers()
	p.changed.Signal()
	return nil
}

// startWorkers starts as many workers as the queue needs. The caller holds the pool's
// lock.
func (p *Pool) startWorkers() {
	for len(p.workers) < min(p.size, p.running+len(p.queue)) {
		w := new(worker)
		p.workers[w] = struct{}{}
		p.loop.workers.Go(func() { p.work(w) })
	}
}

func (p *Pool) work(w *worker) {
	self := currentGoroutine()
	for {
		j, ok := p.take(w, self)
		if !ok {
			return
		}
		j.run(j.ctx)
		// Mark the worker idle before posting the result. The result's callback may submit another job, which can then
		// use this worker.
		p.markIdle(w)
		p.loop.Post(p.name, j.complete)
	}
}

// take waits for a job, and reports false when the worker is no longer needed.
func (p *Pool) take(w *worker, self goroutineID) (job, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.queue) == 0 && !p.closed && len(p.workers) <= p.size {
		p.changed.Wait()
	}
	if len(p.queue) == 0 || len(p.workers) > p.size {
		delete(p.workers, w)
		p.leaveIfFinished()
		return job{}, false
	}
	j := p.queue[0]
	p.queue[0] = job{}
	p.queue = p.queue[1:]
	p.running++

	ctx, cancel := context.WithCancel(j.ctx)
	if p.aborted {
		cancel()
	}
	*w = worker{self, attempt{ctx: ctx, cancel: cancel, started: time.Now()}}
	return job{j.promise, ctx}, true
}

func (p *Pool) markIdle(w *worker) {
	p.mu.Lock()
	defer p.mu.Unlock()
	w.current.cancel()
	w.current = attempt{}
	p.running--
}

// leaveIfFinished removes the pool from the loop once it is closed and has no workers.
// The caller holds the pool's lock, which is always taken before the loop's lock.
func (p *Pool) leaveIfFinished() {
	if !p.closed || len(p.workers) > 0 {
		return
	}
	l := p.loop
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pools = slices.DeleteFunc(l.pools, func(other *Pool) bool { return other == p })
}
