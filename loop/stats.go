package loop

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Stats describes a loop at one moment.
type Stats struct {
	// Lag is the longest that an event waited for its turn in the last one or
	// two watchdog periods, or the time for which the current event has held
	// the loop, if that is longer.
	Lag time.Duration
	// Queued counts the posted events that have not started.
	Queued int
	// Busy is the total time spent running events.
	Busy time.Duration
	// Stalls counts the events that held the loop past [Options.StallAfter].
	Stalls int
	// Pools has one entry for each pool name, oldest first.
	Pools []PoolStats
}

// PoolStats describes a [Pool]. Pools that share a name, such as a closed one
// that is still finishing and its successor, are added together.
type PoolStats struct {
	Name    string
	Size    int // how many jobs may run at a time
	Running int
	Queued  int
}

// Stats returns the loop's figures. It answers even while the loop is stalled.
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

	mu           sync.Mutex
	current      turn // zero between events
	busy         time.Duration
	lag, lastLag time.Duration // the longest wait of an event in this watchdog period, and in the last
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

// moveTo notes that the current event goes on in a task's goroutine.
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
	m.countStall(elapsed) // a stall may begin and end between two checks of the watchdog
	m.current = turn{}
}

// inspect starts a new watchdog period, and returns the current event if it
// has newly stalled.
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
