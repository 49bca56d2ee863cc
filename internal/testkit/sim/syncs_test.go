package sim

import (
	"math/rand/v2"
	"sync"
	"time"
)

// A syncSpeed says how long the syncs of a world's disks take. With the zero value they take no time.
type syncSpeed struct {
	usual      time.Duration // the most that an ordinary sync takes
	stallOneIn int           // zero: no sync stalls
}

// A sync that stalls takes between these times. That is long enough for the upkeep of each second to run
// during one commit.
const (
	shortestStall = 1100 * time.Millisecond
	longestStall  = 2200 * time.Millisecond
)

var syncSpeeds = []syncSpeed{
	{},
	{usual: time.Millisecond},
	{usual: 20 * time.Millisecond},
	{usual: time.Millisecond, stallOneIn: 100},
	{usual: 5 * time.Millisecond, stallOneIn: 25},
}

// A syncClock draws the duration of each sync, and keeps the time during which no sync was under way.
type syncClock struct {
	mu        sync.Mutex
	speed     syncSpeed
	rand      *rand.Rand
	busy      time.Duration // for how long some sync was under way, up to busyUntil
	busyUntil time.Duration
}

// varyHardware lets the seed choose how long syncs take, and how much a connection buffers. Call it before run.
// It has its own random numbers, so it changes no other choice of the seed.
func (w *world) varyHardware() {
	r := newRand(^w.seed)
	w.syncs.rand = r
	w.syncs.speed = pick(r, syncSpeeds...)
	w.window = pick(r, 16<<10, 64<<10, defaultWindow)
}

// begin returns the duration of a sync that begins now.
func (c *syncClock) begin(now time.Duration) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.speed.usual == 0 {
		return 0
	}
	takes := time.Duration(c.rand.Int64N(int64(c.speed.usual)))
	if c.speed.stallOneIn > 0 && c.rand.IntN(c.speed.stallOneIn) == 0 {
		takes = shortestStall + time.Duration(c.rand.Int64N(int64(longestStall-shortestStall)))
	}
	if end := now + takes; end > c.busyUntil {
		c.busy += end - max(now, c.busyUntil)
		c.busyUntil = end
	}
	return takes
}

// freeTime is a clock that stands still while any disk syncs. Limits on relay's speed use this clock, since
// relay cannot be faster than its disk.
func (w *world) freeTime() time.Duration {
	c := &w.syncs
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(w.now(), c.busyUntil) - c.busy
}

// sleepFree sleeps until freeTime has advanced by d.
func (w *world) sleepFree(d time.Duration) {
	end := w.freeTime() + d
	for left := d; left > 0; left = end - w.freeTime() {
		time.Sleep(left)
	}
}

// awaitSync takes the time of one sync, or less if the process ends.
func (w *world) awaitSync(p *process) {
	takes := w.syncs.begin(w.now())
	if takes == 0 {
		return
	}
	select {
	case <-time.After(takes):
	case <-p.ended:
	}
}
