package parked

import (
	"math"
	"sync/atomic"
	"time"
)

// A tick is a time on the store's clock, in microseconds. Zero means that the time is not set.
type tick = uint64

// A clock is the store's own time, which never goes backward. While the store is open,
// it follows the monotonic clock. While the store is closed, it follows the wall
// clock, unless that went backward. So a wrong wall clock can end a wait early, and
// can lengthen a wait by at most the time for which the store was closed.
type clock struct {
	start time.Time
	base  atomic.Uint64 // the time that this clock showed when it was started
}

// A reading is one moment, on both the store's clock and the wall clock.
type reading struct {
	tick tick
	wall time.Time
}

// resume starts the parked store's clock from the time that an earlier process saved, plus the wall time that has
// passed since then. If no time was saved, the clock starts from the wall time.
func (c *clock) resume(last reading) {
	c.start = time.Now()
	if last.tick == 0 {
		last = reading{1, time.UnixMicro(0)}
	}
	c.base.Store(last.tick + tick(max(c.start.UnixMicro()-last.wall.UnixMicro(), 0)))
}

func (c *clock) read() reading {
	elapsed := time.Since(c.start).Truncate(time.Microsecond)
	return reading{c.base.Load() + tick(elapsed.Microseconds()), time.Now()}
}

// reach moves the clock forward to t, if the clock shows an earlier time.
func (c *clock) reach(t tick) {
	if now := c.read().tick; now < t {
		c.base.Add(t - now)
	}
}

// after adds a duration to this reading of the parked store's clock. A negative duration counts as zero.
func (r reading) after(wait time.Duration) tick { return r.tick + tick(max(wait, 0).Microseconds()) }

// at converts a wall time to a time on the store's clock. It adds half a millisecond, and then rounds up to a whole
// millisecond. The two clocks are never read at exactly the same moment. Without the rounding, that error could reorder
// messages that are due at the same time.
func (r reading) at(t time.Time) tick {
	const millisecond = 1000
	exact := int64(r.tick) + t.Sub(r.wall).Microseconds()
	return tick(max(exact+millisecond*3/2, millisecond)) / millisecond * millisecond
}

// before subtracts a duration from this reading of the parked store's clock. The result is at least 1.
func (r reading) before(wait time.Duration) tick {
	return r.tick - min(tick(max(wait, 0).Microseconds()), r.tick-1)
}

// time converts a time on the store's clock to a wall time.
func (r reading) time(t tick) time.Time {
	if t == 0 {
		return time.Time{}
	}
	const longest = math.MaxInt64 / int64(time.Microsecond)
	return r.wall.Add(time.Duration(min(max(int64(t-r.tick), -longest), longest)) * time.Microsecond)
}
