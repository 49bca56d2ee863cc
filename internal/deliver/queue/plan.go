package queue

import (
	"slices"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// A Plan says which queues parked messages go to when they are requeued. Only one goroutine may use it.
type Plan struct {
	table   routing.Table
	journal *journal.Journal
	// earlier has, for each queue, the messages that earlier plans moved to that queue. A message is identified by the
	// position at which it was first stored.
	earlier map[string]*positions.Reader
	moved   map[string][]uint64 // for each queue, the homes of the messages that this plan has moved there
}

// Plan returns a new plan for where parked messages go when they are requeued, under the given routing rules.
func (s *Set) Plan(table routing.Table) *Plan {
	return &Plan{
		table:   table,
		journal: s.dir.Messages,
		earlier: map[string]*positions.Reader{},
		moved:   map[string][]uint64{},
	}
}

func movedSet(j *journal.Journal, queue string) positions.Set {
	return positions.Set{Journal: j, Prefix: notekey.Moved + queue + "/"}
}

// Destinations returns the queues to which a parked message must go. If the queue that parked the message still takes
// its topic, the result is only that queue. Otherwise the result is the queues that take the topic, and have never been
// given the message. Call it for messages roughly in the order in which they were first stored.
func (p *Plan) Destinations(m *parked.Message) (queues []string) {
	table := p.table.ForStored(&m.Envelope, &m.Lineage)
	if table.Keeps(m.Destination, m.Topic) {
		return []string{m.Destination}
	}
	for _, rule := range table {
		name, takes := rule.Route(&m.Envelope)
		if !takes || m.WasRouted(name) || m.WasRouted(rule.Destination) {
			continue
		}
		// Do not move a message to the same queue twice. A dead letter that had no destination needs no such check,
		// because it has only one copy. If that copy is still parked after a move, damage has undone the move.
		if m.Home != routing.Nowhere && m.Destination != routing.Unrouted {
			if p.hasMoved(name, m.Home.Position()) {
				continue
			}
			p.moved[name] = append(p.moved[name], m.Home.Position())
		}
		queues = append(queues, name)
	}
	return queues
}

// hasMoved reports whether the message first stored at the position home has already moved to a queue. This can happen
// when two other queues have each parked a copy of the message.
func (p *Plan) hasMoved(queue string, home uint64) bool {
	if p.earlier[queue] == nil {
		p.earlier[queue] = movedSet(p.journal, queue).Reader()
	}
	moved := p.moved[queue]
	recent := moved[max(0, len(moved)-maxRequeue):]
	return p.earlier[queue].Has(home) || slices.Contains(recent, home)
}

// note adds changes to notes that save which messages this plan has moved to which queues.
func (p *Plan) note(notes journal.Notes) {
	for queue, homes := range p.moved {
		movedSet(p.journal, queue).Add(notes, homes)
	}
}

// forgetMoves deletes the saved lists of which messages were moved to which queues. It does so only if no queue has a
// pending message or a dead letter, since such a message could still be moved.
func (s *Set) forgetMoves() error {
	s.requeuing.Lock()
	defer s.requeuing.Unlock()
	notes := journal.Notes{}
	s.dir.Messages.DeleteAll(notes, notekey.Moved)
	if len(notes) == 0 {
		return nil
	}
	for _, name := range s.Names() {
		if c := s.Queue(name).Counts(); c.Pending().Count+c.Parked.Count[parked.Dead] > 0 {
			return nil
		}
	}
	return s.dir.Messages.Append(journal.Commit{Notes: notes, Lazy: true})
}
