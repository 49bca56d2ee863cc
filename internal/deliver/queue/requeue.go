package queue

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// These are in the notes of the journal of messages.
const (
	requeuedNote = "returned" // the refs of the last parked messages that became records again
	movedPrefix  = "moved/"   // and a destination: the homes of the records that it was given by a move
)

// A requeuer moves messages from the parked store to the journal, exactly once: the commit that adds
// them names them in a note, so that after a crash their removal is finished and not their move.
type requeuer struct {
	moving    iolock.Mutex
	unremoved []uint64 // under moving
	requeues  atomic.Uint64

	unforgotten []storage.Freed // Tidy's
}

func loadRequeued(j *journal.Journal) (refs []uint64) {
	for note := (wire.Reader{Rest: j.Note(requeuedNote)}); note.More(); {
		refs = append(refs, note.Uint())
	}
	return refs
}

// Requeues returns a number that changes before any requeued message leaves the parked store.
func (s *Set) Requeues() uint64 { return s.requeues.Load() }

// finishRequeue must succeed before parked messages are read in order to be changed.
func (s *Set) finishRequeue() error {
	s.moving.Lock()
	defer s.moving.Unlock()
	return s.removeRequeued()
}

func (s *Set) removeRequeued() error {
	if s.unremoved == nil {
		return nil
	}
	if err := s.dir.Parked.RemoveRequeued(s.unremoved); err != nil {
		return err
	}
	s.unremoved = nil
	return s.dir.Messages.Append(journal.Commit{Notes: journal.Notes{requeuedNote: nil}, Lazy: true})
}

func (s *Set) moved(destination string) positions.Set {
	return positions.Set{Journal: s.dir.Messages, Prefix: movedPrefix + destination + "/"}
}

// A Plan says where parked messages go when they are requeued. It is for one goroutine.
type Plan struct {
	table routing.Table
	moved func(destination string) *positions.Reader
	gives map[string][]uint64 // the homes that it has moved, by destination
}

// Plan returns a plan under a routing table.
func (s *Set) Plan(table routing.Table) *Plan {
	readers := map[string]*positions.Reader{}
	return &Plan{table: table, gives: map[string][]uint64{}, moved: func(destination string) *positions.Reader {
		if readers[destination] == nil {
			readers[destination] = s.moved(destination).Reader()
		}
		return readers[destination]
	}}
}

// Destinations returns a message's own destination if that takes its topic, and else those that do
// and have never been given it. Messages come to it in order of Home, or nearly so.
func (p *Plan) Destinations(m *parked.Message) (destinations []string) {
	table := p.table.ForStored(&m.Envelope, &m.Lineage)
	if table.Keeps(m.Destination, m.Topic) {
		return []string{m.Destination}
	}
	for _, rule := range table {
		name, takes := rule.Route(&m.Envelope)
		if !takes || m.WasRouted(name) || m.WasRouted(rule.Destination) {
			continue
		}
		if m.Home != 0 {
			given := p.gives[name]
			if p.moved(name).Has(m.Home-1) || slices.Contains(given[max(0, len(given)-maxRequeue):], m.Home-1) {
				continue
			}
			p.gives[name] = append(given, m.Home-1)
		}
		destinations = append(destinations, name)
	}
	return destinations
}

// maxRequeue bounds the parked messages that are in memory for one step.
const maxRequeue = 1024

// Limit returns the bounds on the parked messages that are read for one commit.
func (s *Set) Limit() parked.Limit {
	bytes := s.dir.MoveBytes()
	return parked.Limit{Count: min(max(bytes/parked.IndexBytes, 16), maxRequeue), Bytes: bytes}
}

// Claimed reports whether dedupe has seen a parked message on this node.
func Claimed(m *parked.Message) bool {
	return m.Claim != 0 || (m.Home == 0 && m.Destination != routing.Unrouted) // format 1 kept no lineage for some
}

// Requeue makes records of parked messages, each for the destinations that a Plan gives it. It
// returns those that have none, which stay. flags gives the Served flag of each.
func (s *Set) Requeue(
	ctx context.Context,
	messages []parked.Message,
	flags func(*parked.Message) routing.Flag,
) (stay []*parked.Message, err error) {
	if len(messages) == 0 {
		return nil, nil
	}
	// With nothing queued, no wait would make room. This move does, once it is delivered.
	if err := s.dir.RoomToRequeue(ctx); err != nil && s.Queue(messages[0].Destination).RequeuedAhead() {
		return nil, err
	}
	err = s.router.WithTable(func(table routing.Table) error {
		s.moving.Lock()
		defer s.moving.Unlock()
		if err := s.removeRequeued(); err != nil {
			return err
		}
		var records routing.Requeue
		var refs []uint64
		var owing handover
		plan := s.Plan(table)
		targets := map[string]bool{}
		for i := range messages {
			m := &messages[i]
			destinations := plan.Destinations(m)
			if len(destinations) == 0 {
				stay = append(stay, m)
				continue
			}
			meta := routing.Meta{Flags: flags(m)}
			if !Claimed(m) {
				meta.Flags |= routing.Unclaimed
			}
			if destinations[0] != m.Destination {
				m.Unroute(m.Destination)
			} else if owner, site := routing.SplitRoute(m.Destination); site != "" && m.WasRouted(owner) {
				m.To = "" // it is a broadcast again, and so goes on to that site's own sites
			}
			records.Add(&m.Envelope, m.Lineage, meta, destinations...)
			refs = append(refs, m.Ref)
			owing.add(m, destinations)
			for _, name := range destinations {
				targets[name] = true
			}
		}
		if refs == nil {
			return nil
		}
		notes := journal.Notes{requeuedNote: wire.Uints(nil, refs...)}
		for name, homes := range plan.gives {
			s.moved(name).Add(notes, homes)
		}
		err := owing.around(s.dir.Receipts, func() error {
			return s.dir.Messages.Append(journal.Commit{Entries: records.Entries(), Notes: notes})
		})
		if err != nil {
			return err
		}
		for name := range targets {
			q := s.Queue(name)
			q.mu.Lock()
			q.requeuedTo = s.dir.Messages.Head().Position
			q.mu.Unlock()
		}
		if owing.leave != nil {
			_ = s.dir.Messages.Sync() // if a crash undoes the handover, those messages count as lost, and are sent again
		}
		s.requeues.Add(1)
		s.unremoved = refs
		return s.removeRequeued()
	})
	return stay, err
}

// A handover is who owes requeued messages' receipts, by destination: those that they go to, and those
// that they leave for others.
type handover struct {
	stay, take, leave map[string]routing.Sources
	staying           []*parked.Message
}

func (h *handover) add(m *parked.Message, destinations []string) {
	add := func(by *map[string]routing.Sources, destination string) {
		if *by == nil {
			*by = map[string]routing.Sources{}
		}
		sources := (*by)[destination]
		sources.Add(m.Source)
		(*by)[destination] = sources
	}
	if destinations[0] == m.Destination {
		add(&h.stay, m.Destination)
		h.staying = append(h.staying, m)
		return
	}
	add(&h.leave, m.Destination)
	for _, name := range destinations {
		add(&h.take, name)
	}
}

// around makes the handover, with someone owing each message throughout their commit.
func (h *handover) around(t *receipts.Tracker, commit func() error) error {
	for name, sources := range h.stay {
		t.Update(name, sources, envelope.Pending)
	}
	for name, sources := range h.take {
		t.Owe(name, sources)
	}
	relieved := h.leave
	err := commit()
	if err != nil {
		relieved = h.take
		for _, m := range h.staying {
			var source routing.Sources
			source.Add(m.Source)
			t.Update(m.Destination, source, stateOf(m))
		}
	}
	for name, sources := range relieved {
		t.Update(name, sources, envelope.Unsaid)
	}
	return err
}

// forgetMoves drops the notes of moves once no destination holds any message that could move again.
func (s *Set) forgetMoves() error {
	s.moving.Lock()
	defer s.moving.Unlock()
	notes := journal.Notes{}
	for key := range s.dir.Messages.Notes(movedPrefix) {
		notes[movedPrefix+key] = nil
	}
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
