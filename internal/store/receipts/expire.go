package receipts

import (
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/positions"
)

// The number of lanes keeps growing, because each resend and each new data directory of a sender uses a new lane. So
// old lanes must be forgotten, and these constants say when. If a sender uses a forgotten lane again, it learns that
// this node has none of the lane's messages, and sends its unsettled messages again.
const (
	// MaxLanes limits the lanes of all senders together. The lanes that have been idle longest are forgotten first.
	MaxLanes = 32768
	// lanesEach is how many of each sender's newest lanes are kept. A sender's older lanes are forgotten once they have
	// been idle for keepIdle.
	lanesEach = 16
	keepIdle  = 24 * time.Hour

	expireEvery = 10 * time.Minute
)

// Expire forgets old lanes. It keeps every lane that has an unsettled message or an open stream. It does nothing if it
// ran less than expireEvery ago. Only one goroutine may call it.
func (t *Tracker) Expire() {
	if time.Since(t.expiredAt).Abs() < expireEvery {
		return
	}
	t.expiredAt = time.Now()
	marks := slices.SortedFunc(maps.Values(t.marks()), func(a, b Mark) int { return b.Moved.Compare(a.Moved) })

	t.mu.Lock()
	defer t.mu.Unlock()
	t.note() // Save all changes first, or a lane could be forgotten while the journal still lists it as unsettled.

	notes := journal.Notes{}
	newer := map[uint64]int{}
	kept := 0
	for _, m := range marks {
		l := t.lanes[m.Lane]
		replaced := m.Sender != 0 && newer[m.Sender] >= lanesEach && time.Since(m.Moved) >= keepIdle
		newer[m.Sender]++
		if (kept < MaxLanes && !replaced) || l.inUse() || t.Mark(m.Lane) != m {
			kept++
			continue
		}
		if l != nil {
			l.ends.Set(positions.Everywhere, envelope.Unsaid)
			t.flush(notes, m.Lane)
			delete(t.lanes, m.Lane)
		}
		notes[notekey.Mark+hex(m.Lane)] = nil
		notes[notekey.Doubted+hex(m.Lane)] = nil
	}

	maps.DeleteFunc(t.lanes, func(_ uint64, l *lane) bool { return !l.inUse() && l.ends.Empty() && l.doubted == 0 })
	t.journal.SetNotes(notes)
}

func (l *lane) inUse() bool {
	if l == nil {
		return false
	}
	for _, states := range l.unsettled {
		if !states.Empty() {
			return true
		}
	}
	return len(l.watchers) > 0
}
