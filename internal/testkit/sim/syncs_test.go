package sim

import (
	"math/rand/v2"
	"sync"
	"time"
)

// A syncSpeed says how long a sync takes on the simulated disks. With the zero value it takes no time.
type syncSpeed struct {
	usual      time.Duration // the most that an ordinary sync takes
	stallOneIn int           // one in this many syncs takes over a second; zero means that none does
}

// A sync that stalls takes between these two times. That is long enough for the node's maintenance, which runs every
// second, to run during one commit.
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

// A syncClock picks a random duration for each simulated sync, and tracks how much time has passed with no sync
// running.
type syncClock struct {
	mu        sync.Mutex
	speed     syncSpeed
	rand      *rand.Rand
	busy      time.Duration // the total time during which some sync was running, up to the latest sync's end
	busyUntil time.Duration
}

// varyHardware lets the seed choose how long syncs take, and how much a connection buffers. Call it before the
// simulation starts. It has its own random numbers, so it changes no other choice of the seed.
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

// freeTime returns the time on a clock that stands still while any disk syncs. The checks of relay's speed use this
// clock, since relay cannot be faster than its disk.
func (w *world) freeTime() time.Duration {
	c := &w.syncs
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(w.now(), c.busyUntil) - c.busy
}

// sleepFree sleeps for the given duration, not counting the time during which any disk syncs.
func (w *world) sleepFree(d time.Duration) {
	end := w.freeTime() + d
	for left := d; left > 0; left = end - w.freeTime() {
		time.Sleep(left)
	}
}

// awaitSync sleeps for as long as one simulated sync takes, or until the process ends.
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
