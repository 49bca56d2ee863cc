package queue

import (
	"context"

	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
)

// A requeue moves messages from the parked store to the journal, exactly once. The commit that adds their records
// also notes their refs in the parked store. So after a crash their removal is finished, and their move is not
// repeated.

// maxRequeue bounds the parked messages that are in memory for one step.
const maxRequeue = 1024

// Limit returns the bounds on the parked messages that are read for one commit.
func (s *Set) Limit() parked.Limit {
	bytes := s.dir.MoveBytes()
	return parked.Limit{Count: min(max(bytes/parked.IndexBytes, 16), maxRequeue), Bytes: bytes}
}

// Requeues returns a number that changes before any requeued message leaves the parked store.
func (s *Set) Requeues() uint64 { return s.requeues.Load() }

// Claimed reports whether dedupe has seen a parked message on this node. Format 1 kept no lineage for some
// messages, and dedupe had seen all of those but the unrouted ones.
func Claimed(m *parked.Message) bool {
	return m.Claim != routing.Nowhere || (m.Home == routing.Nowhere && m.Destination != routing.Unrouted)
}

// Requeue makes records of parked messages, each for the queues that a Plan gives it. It returns the messages that
// have no queue to go to, which stay parked. flags gives the Served flag of each message.
func (s *Set) Requeue(
	ctx context.Context, messages []parked.Message, flags func(*parked.Message) routing.Flag,
) (stay []*parked.Message, err error) {
	if len(messages) == 0 {
		return nil, nil
	}
	// If no earlier requeue is still queued, waiting would make no room. This one does, once it is delivered.
	if err := s.dir.RoomToRequeue(ctx); err != nil && s.Queue(messages[0].Destination).RequeuedAhead() {
		return nil, err
	}
	err = s.router.WithTable(func(table routing.Table) error {
		s.requeuing.Lock()
		defer s.requeuing.Unlock()
		if err := s.removeRequeued(); err != nil {
			return err
		}
		r := requeue{plan: s.Plan(table), queues: map[string]bool{}}
		for i := range messages {
			if m := &messages[i]; !r.add(m, flags(m)) {
				stay = append(stay, m)
			}
		}
		return s.commitRequeue(&r)
	})
	return stay, err
}

// A requeue gathers the messages of one commit.
type requeue struct {
	plan    *Plan
	records routing.Requeue
	move    receipts.Move
	refs    []uint64        // of the messages, in the parked store
	queues  map[string]bool // all that get any of the messages
}

// add reports whether the plan has a queue for a message.
func (r *requeue) add(m *parked.Message, flags routing.Flag) bool {
	queues := r.plan.Destinations(m)
	if len(queues) == 0 {
		return false
	}
	if !Claimed(m) {
		flags |= routing.Unclaimed
	}
	if queues[0] != m.Destination {
		m.Unroute(m.Destination)
	} else if shared := routing.Owner(m.Destination); shared != m.Destination && m.WasRouted(shared) {
		m.To = "" // The message came on a shared route, and had an address only while it was parked.
	}
	r.records.Add(&m.Envelope, m.Lineage, routing.Meta{Flags: flags}, queues...)
	r.move.Add(&m.Lineage, ReceiptState(m), m.Destination, queues)
	r.refs = append(r.refs, m.Ref)
	for _, name := range queues {
		r.queues[name] = true
	}
	return true
}

// commitRequeue stores the records, and removes the parked messages. The caller holds s.requeuing.
func (s *Set) commitRequeue(r *requeue) error {
	if len(r.refs) == 0 {
		return nil
	}
	notes := journal.Notes{notekey.Requeued: wire.Uints(nil, r.refs...)}
	r.plan.note(notes)
	err := s.dir.Receipts.Move(&r.move, func() error {
		if err := s.dir.Messages.Append(journal.Commit{Entries: r.records.Entries(), Notes: notes}); err != nil {
			return err
		}
		for name := range r.queues {
			q := s.Queue(name)
			q.mu.Lock()
			q.requeuedTo = s.dir.Messages.Head().Position
			q.mu.Unlock()
		}
		return nil
	})
	if err != nil {
		return err
	}
	s.requeues.Add(1)
	s.unremoved = r.refs
	return s.removeRequeued()
}

func loadRequeued(j *journal.Journal) (refs []uint64) {
	for note := (wire.Reader{Rest: j.Note(notekey.Requeued)}); note.More(); {
		refs = append(refs, note.Uint())
	}
	return refs
}

// finishRequeue must succeed before parked messages are read in order to be changed.
func (s *Set) finishRequeue() error {
	s.requeuing.Lock()
	defer s.requeuing.Unlock()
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
	return s.dir.Messages.Append(journal.Commit{Notes: journal.Notes{notekey.Requeued: nil}, Lazy: true})
}
