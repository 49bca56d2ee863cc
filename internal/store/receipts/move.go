package receipts

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/routing"
)

// A Move describes parked messages that are written to the journal again as new records. Each message returns to its
// own queue, or goes to other queues. The zero value is empty.
type Move struct {
	staying  map[string]*Report         // by queue: the messages that return to that queue, with their earlier states
	arriving map[string]routing.Sources // by queue: the messages that come to that queue from another queue
	leaving  map[string]routing.Sources // by queue: the messages that leave that queue for other queues
	claims   []uint64                   // the positions of all the messages' claims in dedupe
}

// Add adds a parked message to the move. The message now has the given state at the queue from, and will go to the
// queues in to.
func (m *Move) Add(l *routing.Lineage, state envelope.State, from string, to []string) {
	if m.staying == nil {
		m.staying = map[string]*Report{}
		m.arriving = map[string]routing.Sources{}
		m.leaving = map[string]routing.Sources{}
	}
	if claim := l.PossibleClaim(); claim != routing.Nowhere {
		m.claims = append(m.claims, claim.Position())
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

// Move calls commit, which must store the new records of m's messages, and updates the tracker to match. At every
// moment, each message is unsettled at one queue or more. The caller removes the messages from the parked store
// afterwards.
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
		// Ignore a failed sync. If a crash then undoes the tracker's update, the messages count as lost, and are sent
		// again.
		_ = t.journal.Sync()
	}
	return nil
}
