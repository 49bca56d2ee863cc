package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// The heap may grow between two collections by leastGarbage to mostGarbage. A large heap may grow by a quarter
	// of its size, if that is more.
	leastGarbage = 2 << 20
	mostGarbage  = 24 << 20
	// collectorShare is the part of one core that the garbage collector should use at most.
	collectorShare = 0.07
	// paceEvery is the shortest time over which that share is measured, so that a burst at the start does not count.
	paceEvery = 100 * time.Millisecond
	// smallHeap is the usual size of the live heap of a node that only forwards messages.
	smallHeap = 6 << 20
)

// tuneRuntime adjusts Go's scheduler and garbage collector to relay's work. A setting of GOMAXPROCS or GOGC in the
// environment is respected.
func tuneRuntime() {
	if os.Getenv("GOMAXPROCS") == "" {
		// One thread is often blocked in an fsync, so allow one more than there are cores.
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1)
	}
	if os.Getenv("GOGC") == "" {
		(&pacer{at: time.Now()}).pace()
	}
}

// A pacer sets GOGC after each collection. Go's default lets the heap grow to twice its live size. That collects a
// small, busy heap all the time, and doubles the memory of a large dedupe table.
//
// The pacer allows just enough garbage to keep the collector within collectorShare, and at least the live heap less
// smallHeap. The upper limit is mostGarbage, or a quarter of the live heap if that is more. For example, an idle node
// with 4 MiB live is allowed 2 MiB of garbage, with 16 MiB live 10 MiB, and with 400 MiB live 100 MiB.
type pacer struct {
	garbage float64   // how many bytes the heap may grow by before the next collection
	busy    float64   // the collector's total CPU seconds at the last measurement
	at      time.Time // when the last measurement was made
}

func (p *pacer) pace() {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"},
		{Name: "/cpu/classes/gc/total:cpu-seconds"},
		{Name: "/cpu/classes/gc/mark/idle:cpu-seconds"},
	}
	metrics.Read(samples)
	live := samples[0].Value.Uint64()
	busy := samples[1].Value.Float64() - samples[2].Value.Float64()
	debug.SetGCPercent(p.percent(live, busy, time.Now()))

	// The next collection frees this new object, and so calls pace again.
	runtime.AddCleanup(new(*byte), (*pacer).pace, p)
}

// percent returns the GOGC for the next collection. live is the live heap in bytes, and busy is the collector's total
// CPU seconds.
func (p *pacer) percent(live uint64, busy float64, now time.Time) int {
	// Go applies the percentage to at least 4 MiB, even if less is live.
	const leastHeap = 4 << 20
	if elapsed := now.Sub(p.at); elapsed >= paceEvery {
		if busy-p.busy > collectorShare*elapsed.Seconds() {
			p.garbage *= 1.5
		} else {
			p.garbage /= 1.5
		}
		p.busy = busy
		p.at = now
	}
	p.garbage = min(max(p.garbage, float64(live)-smallHeap, leastGarbage), mostGarbage)
	return int(max(100*p.garbage/float64(max(live, leastHeap)), 25))
}
