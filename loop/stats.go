package loop

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Stats describes a loop at one moment.
type Stats struct {
	// Lag is the longest time that an event recently waited before it ran. "Recently" covers the current and the
	// previous interval of [Options.WatchEvery]. If the current event has been running for longer than that wait, Lag
	// is that event's running time.
	Lag time.Duration
	// Queued counts the posted events that have not started.
	Queued int
	// Busy is the total time spent running events.
	Busy time.Duration
	// Stalls counts the events that ran for longer than [Options.StallAfter].
	Stalls int
	// Pools has one entry for each pool name, oldest first.
	Pools []PoolStats
}

// PoolStats describes a [Pool]. The numbers of pools with the same name are added together. For example, a closed pool
// may still be finishing its jobs while a new pool has taken its name.
type PoolStats struct {
	Name    string
	Size    int // how many jobs may run at a time
	Running int
	Queued  int
}

// Stats returns the loop's statistics. It does not wait for the loop, so it works even while an event blocks the loop.
func (l *Loop) Stats() Stats {
	stats := l.meter.read()
	for _, p := range l.livePools() {
		i := slices.IndexFunc(stats.Pools, func(s PoolStats) bool { return s.Name == p.name })
		if i < 0 {
			i = len(stats.Pools)
			stats.Pools = append(stats.Pools, PoolStats{Name: p.name})
		}
		p.addTo(&stats.Pools[i])
	}
	return stats
}

func (p *Pool) addTo(s *PoolStats) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s.Size += p.size
	s.Running += p.running
	s.Queued += len(p.queue)
}

// A meter records what the loop is doing, for other goroutines to read.
type meter struct {
	stallAfter time.Duration
	queued     atomic.Int64

	mu      sync.Mutex
	current turn // the event that is running now; zero between events
	busy    time.Duration
	// lag is the longest time that an event waited to run, since the watchdog's latest check. lastLag is the same for
	// the interval before that check.
	lag, lastLag time.Duration
	stalls       int
}

// A turn is an event in progress.
type turn struct {
	name      string
	goroutine goroutineID
	started   time.Time
	stalled   bool
}

func (t turn) elapsed() time.Duration {
	if t.started.IsZero() {
		return 0
	}
	return time.Since(t.started)
}

func (m *meter) begin(name string, g goroutineID, due time.Time) {
	now := time.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.current = turn{name: name, goroutine: g, started: now}
	m.lag = max(m.lag, now.Sub(due))
}

// moveTo records that the current event now runs in goroutine g, which belongs to a Task. The watchdog logs that
// goroutine's stack if the event runs too long.
func (m *meter) moveTo(g goroutineID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.current.goroutine = g
}

func (m *meter) end() {
	m.mu.Lock()
	defer m.mu.Unlock()
	elapsed := m.current.elapsed()
	m.busy += elapsed
	// Count a stall when the event ends, because an event may run too long and still end before the watchdog's next
	// check.
	m.countStall(elapsed)
	m.current = turn{}
}

// inspect is called at each check of the watchdog. It starts a new interval for measuring lag, and returns the current
// event. The bool is true if that event has run too long and was not reported before.
func (m *meter) inspect() (turn, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastLag = m.lag
	m.lag = 0
	stalled := m.countStall(m.current.elapsed())
	return m.current, stalled
}

// countStall counts the current event as a stall if it has run too long and is not yet
// counted. It reports whether it counted the event.
func (m *meter) countStall(elapsed time.Duration) bool {
	if elapsed <= m.stallAfter || m.current.stalled {
		return false
	}
	m.current.stalled = true
	m.stalls++
	return true
}

func (m *meter) read() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	elapsed := m.current.elapsed()
	return Stats{
		Lag:    max(m.lag, m.lastLag, elapsed),
		Queued: int(m.queued.Load()),
		Busy:   m.busy + elapsed,
		Stalls: m.stalls,
	}
}
