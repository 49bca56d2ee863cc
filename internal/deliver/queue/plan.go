package queue

import (
	"slices"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// A Plan says which queues parked messages go to when they are requeued. It is for one goroutine.
type Plan struct {
	table   routing.Table
	journal *journal.Journal
	earlier map[string]*positions.Reader // by queue: the homes of the messages that earlier plans moved there
	moved   map[string][]uint64          // by queue: the homes of the messages that this plan has moved there
}

// Plan returns a plan under a routing table.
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

// Destinations returns a message's own queue if that still takes its topic. Otherwise it returns the queues that
// take the topic and have never been given the message. Call it for messages in the order of Home, or nearly so.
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
		// An unrouted letter has one copy only. If it is here again, damage has undone its move.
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

// hasMoved reports whether a message has already moved to a queue. Two queues may each have a copy of it.
func (p *Plan) hasMoved(queue string, home uint64) bool {
	if p.earlier[queue] == nil {
		p.earlier[queue] = movedSet(p.journal, queue).Reader()
	}
	moved := p.moved[queue]
	recent := moved[max(0, len(moved)-maxRequeue):]
	return p.earlier[queue].Has(home) || slices.Contains(recent, home)
}

// note puts the plan's moves in notes.
func (p *Plan) note(notes journal.Notes) {
	for queue, homes := range p.moved {
		movedSet(p.journal, queue).Add(notes, homes)
	}
}

// forgetMoves deletes the notes of moves once no queue has any message that could move again.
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
