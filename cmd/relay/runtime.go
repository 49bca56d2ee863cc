package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// leastGarbage and mostGarbage are the lower and upper limits, in bytes, on how much the heap may grow between two
	// garbage collections. If a quarter of the live heap is more than mostGarbage, the heap may grow by that quarter.
	leastGarbage = 2 << 20
	mostGarbage  = 24 << 20
	// freeGarbage is the most that the heap may grow by while collecting it costs little.
	freeGarbage = 14 << 20
	// collectorShare is the largest fraction of one CPU core that the garbage collector should use.
	collectorShare = 0.07
	// paceEvery is the shortest time over which the garbage collector's CPU use is measured. Over a shorter time, a
	// burst of collections at startup would look like a high load.
	paceEvery = 100 * time.Millisecond
	// smallHeap is the usual size of the live heap of a node that only forwards messages.
	smallHeap = 6 << 20
	// smallStacks is the most that goroutines' stacks take on a node with few connections.
	smallStacks = 4 << 20
)

// tuneRuntime adjusts Go's scheduler and garbage collector to relay's work. A setting of GOMAXPROCS or GOGC in the
// environment is respected.
func tuneRuntime() {
	if os.Getenv("GOMAXPROCS") == "" {
		// One thread is often blocked in an fsync, so allow one more thread than there are cores.
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1)
	}
	if os.Getenv("GOGC") == "" {
		(&pacer{at: time.Now()}).pace()
	}
}

// A pacer sets GOGC after each garbage collection. Go's default lets the heap grow to twice its live size. With that
// default, a small and busy heap is collected all the time, and a large dedupe table needs twice its memory.
//
// The pacer lets the heap grow just enough to keep the collector's CPU use within collectorShare. The allowed growth is
// at least the live heap's size minus smallHeap, up to freeGarbage. It is at most mostGarbage, or a quarter of the live
// heap if that is more. For example, on an idle node a live heap of 4 MiB may grow by 2 MiB, a heap of 16 MiB by 10
// MiB, a heap of 48 MiB by 14 MiB, and a heap of 400 MiB by 100 MiB.
//
// Stacks beyond smallStacks are subtracted from the allowed growth, down to an eighth of the live heap. So a secondary
// with many sites spends that memory on their connections, and collects more often.
type pacer struct {
	garbage float64   // how many bytes the heap may grow by before the next collection
	stacks  float64   // the bytes in goroutines' stacks
	busy    float64   // the garbage collector's CPU seconds at the last measurement, without its work on idle CPUs
	at      time.Time // when the last measurement was made
}

func (p *pacer) pace() {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"},
		{Name: "/cpu/classes/gc/total:cpu-seconds"},
		{Name: "/cpu/classes/gc/mark/idle:cpu-seconds"},
		{Name: "/memory/classes/heap/stacks:bytes"},
	}
	metrics.Read(samples)
	live := samples[0].Value.Uint64()
	busy := samples[1].Value.Float64() - samples[2].Value.Float64()
	p.stacks = float64(samples[3].Value.Uint64())
	debug.SetGCPercent(p.percent(live, busy, time.Now()))

	// Nothing refers to this new object, so the next garbage collection frees it. The object's cleanup then calls pace
	// again.
	runtime.AddCleanup(new(*byte), (*pacer).pace, p)
}

// percent returns the GOGC for the next collection. live is the live heap in bytes, and busy is the collector's total
// CPU seconds.
func (p *pacer) percent(live uint64, busy float64, now time.Time) int {
	// Go applies the GOGC percentage to at least 4 MiB, even if the live heap is smaller.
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
	p.garbage = min(max(p.garbage, min(float64(live)-smallHeap, freeGarbage), leastGarbage), mostGarbage)
	heap := float64(max(live, leastHeap))
	growth := max(p.garbage, heap/4) - max(p.stacks-smallStacks, 0)
	return int(100 * max(growth, heap/8) / heap)
}
