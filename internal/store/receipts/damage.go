package receipts

import (
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// Lose is Update to envelope.Lost, for what is left of a Snapshot.
func (t *Tracker) Lose(party string, byLane map[uint64]*positions.Map) (changed uint64) {
	var sources routing.Sources
	for lane, m := range byLane {
		for r := range positions.Spans(positions.Everywhere, m) {
			sources.AddRun(lane, r)
		}
	}
	return t.Update(party, sources, envelope.Lost)
}

// LoseUnowed reports as lost the records that a party has, and that its Snapshot lacks because damage took
// their note. Another party's word would otherwise make them delivered.
func (t *Tracker) LoseUnowed(has routing.Sources, owed map[uint64]*positions.Map) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, runs := range has {
		l := t.lanes[id]
		if l == nil || !t.unaudited {
			continue
		}
		unowed := &positions.Map{}
		for _, r := range runs {
			unowed.Set(r, envelope.Lost)
			for known := range positions.Spans(r, owed[id]) {
				unowed.Set(known, envelope.Unsaid)
			}
		}
		for r := range positions.Spans(envelope.Run{End: l.doubted}, unowed) {
			l.end(r, envelope.Lost)
			t.unnoted[id] = true
		}
	}
	t.note()
}

// Unaudited reports whether damage may have taken notes, and Audited has not been called.
func (t *Tracker) Unaudited() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.unaudited
}

// Audited says that every party has had its LoseUnowed since the start. Until then, nothing in doubt is settled.
func (t *Tracker) Audited() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unaudited = false
}

// loseUntied reports as lost the duplicates that have no alias, since no word of them can come.
func (t *Tracker) loseUntied() {
	for party := range t.owing {
		if !strings.HasPrefix(party, duplicatesPrefix) {
			continue
		}
		untied := t.Snapshot(party)
		for _, a := range t.aliases[party] {
			if m := untied[a.Lane]; m != nil {
				m.Set(a.Run, envelope.Unsaid)
			}
		}
		t.Lose(party, untied)
	}
}
