package loop

import (
	"context"
	"runtime"
	"strings"
	"sync"
	"time"
)

// watch is the watchdog: it logs events and jobs that run too long, until the loop has stopped. It runs in its own
// goroutine. So it works while the loop is blocked, and a slow logger never delays the loop.
func (l *Loop) watch() {
	ticker := time.NewTicker(l.opts.WatchEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			l.inspect()
		case <-l.done:
			return
		}
	}
}

func (l *Loop) inspect() {
	// Collecting stack traces pauses all goroutines. So collect them only if a warning below needs them, and at most
	// once.
	stacks := sync.OnceValue(allStacks)
	if t, stalled := l.meter.inspect(); stalled {
		l.opts.Logger.Warn("task is holding the event loop",
			"task", t.name, "for", t.elapsed(), "stack", stacks()[t.goroutine])
	}
	for _, p := range l.livePools() {
		for _, w := range p.newlyStuck() {
			l.opts.Logger.Warn("worker is stuck",
				"pool", p.name, "for", time.Since(w.current.started),
				"cancelled", !w.current.cancelled.IsZero(), "stack", stacks()[w.goroutine])
		}
	}
}

// newlyStuck returns a copy of each worker whose job has run too long (see attempt.overdue). It returns each job only
// once.
func (p *Pool) newlyStuck() []worker {
	p.mu.Lock()
	defer p.mu.Unlock()
	var stuck []worker
	for w := range p.workers {
		if a := &w.current; a.ctx != nil && !a.reported && a.overdue(p.loop.opts) {
			a.reported = true
			stuck = append(stuck, *w)
		}
	}
	return stuck
}

// overdue reports whether a job is stuck. A job is stuck if it is still running opts.StallAfter after its context
// ended. It is also stuck if it has run for longer than opts.WorkerStuckAfter, unless its context came from [Lasting].
func (a *attempt) overdue(opts Options) bool {
	if a.cancelled.IsZero() && a.ctx.Err() != nil {
		a.cancelled = time.Now()
	}
	ignoresCancel := !a.cancelled.IsZero() && time.Since(a.cancelled) >= opts.StallAfter
	return ignoresCancel || (time.Since(a.started) > opts.WorkerStuckAfter && a.ctx.Value(lastingKey{}) == nil)
}

type lastingKey struct{}

// Lasting returns a context for a job that is meant to run until ctx ends. The watchdog does not log such a job as
// stuck for running long, but only for continuing after ctx has ended.
func Lasting(ctx context.Context) context.Context { return context.WithValue(ctx, lastingKey{}, true) }

// A goroutineID is the number in the heading of a goroutine's stack trace,
// which is the only way to find that trace from another goroutine.
type goroutineID string

func currentGoroutine() goroutineID {
	var heading [32]byte
	return goroutineOf(string(heading[:runtime.Stack(heading[:], false)]))
}

func goroutineOf(stack string) goroutineID {
	id, _, _ := strings.Cut(strings.TrimPrefix(stack, "goroutine "), " ")
	return goroutineID(id)
}

func allStacks() map[goroutineID]string {
	const limit = 32 << 20
	buf := make([]byte, 256<<10)
	n := runtime.Stack(buf, true)
	for n == len(buf) && n < limit {
		buf = make([]byte, 2*n)
		n = runtime.Stack(buf, true)
	}
	stacks := make(map[goroutineID]string)
	for stack := range strings.SplitSeq(string(buf[:n]), "\n\n") {
		stacks[goroutineOf(stack)] = stack
	}
	return stacks
}
