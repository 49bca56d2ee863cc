// Package loop is a small event loop with timers, coroutines and worker pools.
//
// A [Loop] runs one event at a time, so state that only its events touch needs
// no lock. An event is a posted function, a timer, the completion of a job, or
// the part of a [Task] between two awaits. Events must not block: whatever
// may wait on the outside world goes to a [Pool].
//
// [Loop.Post], [Call], [Loop.Stats] and [Task.Context] are safe from any
// goroutine. Everything else belongs on the loop, or before [Loop.Run].
//
// Posted functions run in the order of posting, and timers in the order of
// their deadlines. No callback and no task ever runs inside the call that
// scheduled or woke it.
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

// Options configures the watchdog of a [Loop].
type Options struct {
	// Logger receives the watchdog's reports. Nil means [slog.Default].
	Logger *slog.Logger
	// WatchEvery is how often the watchdog looks. Zero means 1s.
	WatchEvery time.Duration
	// StallAfter is how long an event may hold the loop, or a job outlive its
	// context, before it is reported. Zero means 2s.
	StallAfter time.Duration
	// WorkerStuckAfter is how long a job whose context is still live may run
	// before it is reported. Zero means 1m.
	WorkerStuckAfter time.Duration
}

// A Loop runs events one at a time. Make one with [New].
type Loop struct {
	opts    Options
	meter   meter
	wake    chan struct{} // holds a token when the queue may have grown
	done    chan struct{} // closed after the last event
	workers sync.WaitGroup

	mu      sync.Mutex
	queue   []event
	stopped bool
	pools   []*Pool // the pools that are open or still have workers

	// The remaining fields are used only on the loop, and need no lock.
	goroutine goroutineID
	spare     []event // the previous batch, kept for its memory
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

// Run runs events until ctx ends, and then shuts down: timers stop firing,
// every task and job is cancelled, and events go on until the last of those
// has finished. It returns nil, leaving no goroutine behind. Call it once.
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
	// Run the queue before waiting, because serve may already have taken the wake-up
	// token.
	for l.runPosted(); len(l.tasks) > 0 || l.jobs > 0; l.runPosted() {
		<-l.wake
	}
	l.mu.Lock()
	l.stopped = true
	l.mu.Unlock()
	l.runPosted()
}

// runPosted runs the events queued so far. What they post waits for the next round.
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

// Post queues fn to run on the loop; name identifies it if it stalls. Post
// never blocks, and works before [Loop.Run] and during shutdown. Once the loop
// has stopped, fn is dropped.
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

// Call runs fn on the loop and returns its result, or [ErrStopped], or the
// error of ctx. If ctx ends before fn's turn, fn does not run. Calling it from
// the loop itself would wait for ever.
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
	// If fn finished at the same moment, return its result and not an error.
	select {
	case v := <-result:
		return v, nil
	default:
		var zero T
		return zero, cmp.Or(ctx.Err(), ErrStopped)
	}
}
