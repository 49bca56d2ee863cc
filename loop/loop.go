// Package loop is a small event loop with timers, coroutines and worker pools.
//
// A [Loop] runs one event at a time, so state that only its events touch needs no lock. An event is a posted function,
// a timer, the completion of a job, or the part of a [Task] between two waits. Events must not block: run anything that
// may wait for the disk or the network as a job in a [Pool].
//
// [Loop.Post], [Call], [Loop.Stats] and [Task.Context] are safe from any goroutine. Call everything else only from an
// event of the loop, or before [Loop.Run].
//
// Posted functions run in the order of posting, and timers in the order of their deadlines. No callback and no task
// ever runs inside the call that scheduled or woke it.
package loop

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"
)

// ErrStopped is the error of a [Call] to a loop that has stopped.
var ErrStopped = errors.New("the event loop has stopped")

// Options configures the watchdog of a [Loop]. The watchdog is a goroutine that logs events and jobs that run too long.
type Options struct {
	// Logger receives the watchdog's reports. Nil means [slog.Default].
	Logger *slog.Logger
	// WatchEvery is how often the watchdog checks for events and jobs that run too long. Zero means 1s.
	WatchEvery time.Duration
	// StallAfter is how long one event may run before the watchdog logs it. It is also how long a job may keep running
	// after its context has ended. Zero means 2s.
	StallAfter time.Duration
	// WorkerStuckAfter is how long a job whose context has not ended may run before the watchdog logs it. Zero means
	// 1m.
	WorkerStuckAfter time.Duration
}

// A Loop runs events one at a time. Make one with [New].
type Loop struct {
	opts    Options
	meter   meter
	wake    chan struct{} // wakes the loop; holds one value if an event may have been queued
	done    chan struct{} // closed once the loop has run its last event
	workers sync.WaitGroup

	mu      sync.Mutex
	queue   []event
	stopped bool
	pools   []*Pool // the pools that are open or still have workers

	// The remaining fields are used only on the loop, and need no lock.
	goroutine goroutineID
	spare     []event // an empty slice, left from the previous queue, whose memory the next queue reuses
	timers    timerQueue
	tasks     map[*Task]struct{}
	jobs      int // how many jobs the pools have accepted and not yet completed
	stopping  bool
}

type event struct {
	name   string
	fn     func()
	posted time.Time
}

// New returns a loop that does nothing until [Loop.Run].
func New(opts Options) *Loop {
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	opts.WatchEvery = cmp.Or(opts.WatchEvery, time.Second)
	opts.StallAfter = cmp.Or(opts.StallAfter, 2*time.Second)
	opts.WorkerStuckAfter = cmp.Or(opts.WorkerStuckAfter, time.Minute)
	return &Loop{
		opts:  opts,
		meter: meter{stallAfter: opts.StallAfter},
		wake:  make(chan struct{}, 1),
		done:  make(chan struct{}),
		tasks: make(map[*Task]struct{}),
	}
}

// Run runs events until ctx ends, and then shuts down. During shutdown, timers do not fire, and every task and job is
// cancelled. Posted events keep running until the last task and job has finished. Run then returns nil, and leaves no
// goroutine behind. Call it only once.
func (l *Loop) Run(ctx context.Context) error {
	l.goroutine = currentGoroutine()
	var watchdog sync.WaitGroup
	watchdog.Go(l.watch)

	l.serve(ctx)
	l.shutDown()

	close(l.done)
	l.workers.Wait()
	watchdog.Wait()
	return nil
}

// serve alternates between posted events and timers, so neither starves the other.
func (l *Loop) serve(ctx context.Context) {
	alarm := alarm{timer: time.NewTimer(0)}
	defer alarm.timer.Stop()
	for ctx.Err() == nil {
		l.runPosted()
		l.runTimers()
		alarm.set(l.timers.next())
		select {
		case <-l.wake:
		case <-alarm.timer.C:
			alarm.at = time.Time{}
		case <-ctx.Done():
		}
	}
}

func (l *Loop) shutDown() {
	l.stopping = true
	for t := range l.tasks {
		t.Cancel()
	}
	for _, p := range l.livePools() {
		p.abort()
	}
	// Run the queued events before waiting on l.wake. serve may already have received their wake-up from l.wake, and
	// then no other wake-up would come.
	for l.runPosted(); len(l.tasks) > 0 || l.jobs > 0; l.runPosted() {
		<-l.wake
	}
	l.mu.Lock()
	l.stopped = true
	l.mu.Unlock()
	l.runPosted()
}

// runPosted runs the events that are queued now. Any event that they post waits for the next call of runPosted.
func (l *Loop) runPosted() {
	l.mu.Lock()
	batch := l.queue
	l.queue = l.spare
	l.mu.Unlock()

	for _, e := range batch {
		l.meter.queued.Add(-1)
		l.runEvent(e.name, e.posted, e.fn)
	}
	clear(batch)
	l.spare = batch[:0]
}

func (l *Loop) runEvent(name string, due time.Time, fn func()) {
	l.meter.begin(name, l.goroutine, due)
	fn()
	l.meter.end()
}

// Post queues fn to run on the loop. name identifies fn in the log if fn runs too long. Post never blocks, and works
// before [Loop.Run] and during shutdown. Once the loop has stopped, fn is dropped.
func (l *Loop) Post(name string, fn func()) {
	e := event{name: name, fn: fn, posted: time.Now()}
	l.mu.Lock()
	if !l.stopped {
		l.queue = append(l.queue, e)
		l.meter.queued.Add(1)
	}
	l.mu.Unlock()

	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Call runs fn on the loop, waits, and returns fn's result. It fails with [ErrStopped] if the loop has stopped, or with
// the error of ctx. If ctx ends before fn starts, fn does not run. Never use Call from the loop itself, because that
// would deadlock.
func Call[T any](ctx context.Context, l *Loop, name string, fn func() T) (T, error) {
	result := make(chan T, 1)
	l.Post(name, func() {
		if ctx.Err() == nil {
			result <- fn()
		}
	})
	select {
	case v := <-result:
		return v, nil
	case <-ctx.Done():
	case <-l.done:
	}
	// ctx has ended or the loop has stopped. If fn has finished too, return fn's result and not an error.
	select {
	case v := <-result:
		return v, nil
	default:
		var zero T
		return zero, cmp.Or(ctx.Err(), ErrStopped)
	}
}
