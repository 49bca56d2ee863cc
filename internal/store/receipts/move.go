package receipts

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/routing"
)

// A Move is some parked messages that become records again, each at its own queue or at others. Its zero value
// is empty.
type Move struct {
	staying  map[string]*Report         // by queue: the messages that stay there, in their states before the move
	arriving map[string]routing.Sources // by queue: the messages that it gets from another queue
	leaving  map[string]routing.Sources // by queue: the messages that it gives to other queues
	claims   []uint64                   // the positions of all the messages' claims in dedupe
}

// Add adds a message that has a state at one queue, and goes to some queues.
func (m *Move) Add(l *routing.Lineage, state envelope.State, from string, to []string) {
	if m.staying == nil {
		m.staying = map[string]*Report{}
		m.arriving = map[string]routing.Sources{}
		m.leaving = map[string]routing.Sources{}
	}
	if l.Claim != routing.Nowhere {
		m.claims = append(m.claims, l.Claim.Position())
	}
	if to[0] == from {
		if m.staying[from] == nil {
			m.staying[from] = &Report{}
		}
		m.staying[from].addSource(l.Source, state)
		return
	}
	addSource(m.leaving, from, l.Source)
	for _, queue := range to {
		addSource(m.arriving, queue, l.Source)
	}
}

func addSource(byQueue map[string]routing.Sources, queue string, source routing.Source) {
	sources := byQueue[queue]
	sources.Add(source)
	byQueue[queue] = sources
}

// Move calls commit, which stores the records of a move. Each message is unsettled at some queue throughout.
// The caller removes the messages from the parked store afterwards.
func (t *Tracker) Move(m *Move, commit func() error) error {
	t.moving.Lock()
	defer t.moving.Unlock()

	for queue, report := range m.staying {
		for _, sources := range report.states {
			t.update(queue, sources, envelope.Pending)
		}
	}
	if err := t.Accept(m.arriving, commit); err != nil {
		for queue, report := range m.staying {
			t.Reporter(queue).Repeat(report)
		}
		return err
	}

	t.mu.Lock()
	for s := range t.searches {
		s.sawClaims(m.claims)
	}
	t.mu.Unlock()

	var left uint64
	for queue, sources := range m.leaving {
		left += t.update(queue, sources, envelope.Unsaid)
	}
	if left > 0 {
		_ = t.journal.Sync() // If a crash undoes this, the messages count as lost, and are sent again.
	}
	return nil
}
