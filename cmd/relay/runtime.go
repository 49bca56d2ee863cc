package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// Between two collections, this much garbage may pile up however small the heap.
	leastGarbage, mostGarbage = 2 << 20, 24 << 20
	// collectorShare is the part of one core above which the collector is given more. It is measured
	// over paceEvery or longer, so that the burst of a start does not count.
	collectorShare, paceEvery = 0.07, 100 * time.Millisecond
	// smallHeap is the live heap of a node that only forwards.
	smallHeap = 6 << 20
)

// tuneRuntime fits Go's runtime to relay's work, but for what the environment sets.
func tuneRuntime() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1) // one is often held by an fsync
	}
	if os.Getenv("GOGC") == "" {
		(&pacer{at: time.Now()}).pace()
	}
}

// A pacer allows as much garbage as keeps the collector within its share, or as is live beyond a small
// heap, up to mostGarbage or a quarter of the live heap. Go's default, as much as is live, collects a
// small busy heap all the time and doubles a large dedupe table.
type pacer struct {
	garbage float64
	busy    float64 // the collector's seconds so far
	at      time.Time
}

func (p *pacer) pace() {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"},
		{Name: "/cpu/classes/gc/total:cpu-seconds"},
		{Name: "/cpu/classes/gc/mark/idle:cpu-seconds"},
	}
	metrics.Read(samples)
	debug.SetGCPercent(
		p.percent(samples[0].Value.Uint64(), samples[1].Value.Float64()-samples[2].Value.Float64(), time.Now()),
	)
	runtime.AddCleanup(new(*byte), (*pacer).pace, p) // after the next collection
}

// percent takes in a collection, and returns the GOGC for the next.
func (p *pacer) percent(live uint64, busy float64, now time.Time) int {
	const leastHeap = 4 << 20 // of which Go takes the percentage, if less is live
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
