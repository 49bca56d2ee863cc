package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"github.com/relay/relay/internal/testkit/porttest"
)

const (
	trialLimit = 12 * time.Minute // the time limit of one run; multiplied by the flag -scale if that is above 1
	pollEvery  = 4 * time.Millisecond
)

// A trial is one run of one measurement. It owns everything that the run starts. As in a Go test, a failure ends
// the goroutine in which it happens. A failure also cancels ctx, which ends the trial's other goroutines.
type trial struct {
	options
	ctx     context.Context
	cancel  context.CancelCauseFunc
	root    string
	compare bool // if set, the delivered ids and payloads are verified, and not only their count

	traceSyncs bool // if set, processes are started under strace, so that their syncs can be counted

	mu        sync.Mutex
	cleanups  []func()
	processes []*process
}

func runTrial(ctx context.Context, o options, compare bool, run func(*trial) figures) (found figures, err error) {
	t := &trial{options: o, compare: compare}
	t.root, err = os.MkdirTemp(o.dir, "run-")
	if err != nil {
		return nil, err
	}
	timeLimit := time.Duration(float64(trialLimit) * max(1, o.scale))
	ctx, stop := context.WithTimeoutCause(ctx, timeLimit, errors.New("it took too long"))
	defer stop()
	t.ctx, t.cancel = context.WithCancelCause(ctx)

	var wg sync.WaitGroup
	wg.Go(func() { found = run(t) })
	wg.Wait()
	err = context.Cause(t.ctx)
	if err != nil {
		err = fmt.Errorf("%w%s", err, t.logTails())
	}
	t.cancel(nil)
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
	return found, errors.Join(err, os.RemoveAll(t.root))
}

// check fails the trial if err is not nil.
func (t *trial) check(err error) {
	if err != nil {
		t.cancel(err)
		runtime.Goexit()
	}
}

func (t *trial) failf(format string, args ...any) { t.check(fmt.Errorf(format, args...)) }

// cleanup registers f to run when the trial is over, after ctx has ended.
func (t *trial) cleanup(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cleanups = append(t.cleanups, f)
}

// background runs f in a new goroutine. f must return once t.ctx has ended, because the cleanup of the run waits for f.
func (t *trial) background(f func()) {
	var wg sync.WaitGroup
	wg.Go(f)
	t.cleanup(wg.Wait)
}

// parallel runs f(0) to f(n-1) at once, and waits for them.
func (t *trial) parallel(n int, f func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { f(i) })
	}
	wg.Wait()
	t.check(t.ctx.Err())
}

func (t *trial) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-t.ctx.Done():
		t.check(t.ctx.Err())
	}
}

func (t *trial) until(done func() bool) {
	for !done() {
		t.sleep(pollEvery)
	}
}

// count multiplies a number of messages by the flag -scale. The result is at least 1.
func (t *trial) count(n int) int { return max(1, int(float64(n)*t.scale)) }

func (t *trial) scaled(l load) load {
	l.n = t.count(l.n)
	return l
}

// shorten multiplies a wait by the flag -scale, if the scale is below 1.
func (t *trial) shorten(d time.Duration) time.Duration {
	return time.Duration(float64(d) * min(1, t.scale))
}

func (t *trial) path(name string) string { return filepath.Join(t.root, name) }

func (t *trial) listen() net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	t.check(err)
	return l
}

// freeAddrs returns n loopback addresses for a process to listen on. They are reserved until the trial ends.
func (t *trial) freeAddrs(n int) (addrs []string) {
	for range n {
		addr, release, err := porttest.Take()
		t.check(err)
		t.cleanup(release)
		addrs = append(addrs, addr)
	}
	return addrs
}

// clock returns the seconds that work takes. With the flag -v, it also logs each process's CPU time during work, and
// its peak memory.
func (t *trial) clock(work func()) float64 {
	debug.FreeOSMemory() // collect garbage now, so that garbage from the setup is not collected during the timing
	if t.verbose {
		self, err := procfs.Self()
		t.check(err)
		for _, p := range append([]*process{{t: t, name: "harness", proc: self}}, t.processes...) {
			before := p.cpuSeconds()
			defer func() { log.Printf("    %-10s %6.2f CPU s %6.0f MiB", p.name, p.cpuSeconds()-before, p.peakMiB()) }()
		}
	}
	start := time.Now()
	work()
	return time.Since(start).Seconds()
}

// typicalMillis calls a function several times, and returns the median time of a call, in milliseconds.
func typicalMillis(calls int, call func()) float64 {
	return median(sampleMillis(calls, func() {}, call))
}

// sampleMillis calls a function several times, and returns the times of the calls in milliseconds, in rising order.
// Before each call it runs the function rest, which is not timed.
func sampleMillis(calls int, rest, call func()) []float64 {
	times := make([]float64, calls)
	for i := range times {
		rest()
		start := time.Now()
		call()
		times[i] = time.Since(start).Seconds() * 1000
	}
	slices.Sort(times)
	return times
}
