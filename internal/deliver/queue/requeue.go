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

// A requeue moves messages from the parked store to the journal, exactly once. The journal commit that adds the new
// records also saves the messages' refs (their ids in the parked store). After a crash, the node uses the saved refs to
// finish removing the messages from the parked store, so no message is moved twice.

// maxRequeue is the largest number of parked messages that are read into memory for one commit.
const maxRequeue = 1024

// Limit returns the bounds on the parked messages that are read for one commit.
func (s *Set) Limit() parked.Limit {
	bytes := s.dir.MoveBytes()
	return parked.Limit{Count: min(max(bytes/parked.IndexBytes, 16), maxRequeue), Bytes: bytes}
}

// Requeues returns a counter that increases with each requeue, before the requeued messages are removed from the parked
// store.
func (s *Set) Requeues() uint64 { return s.requeues.Load() }

// Claimed reports whether dedupe on this node has already seen a parked message.
//
// Version 1 of the storage format did not store the claim's position for some messages. Dedupe had seen all such
// messages, except the messages that were parked because no destination took their topic.
func Claimed(m *parked.Message) bool {
	return m.Claim != routing.Nowhere || (m.Home == routing.Nowhere && m.Destination != routing.Unrouted)
}

// Requeue moves parked messages back to the journal, as new records. A Plan chooses the queues for each message.
// Requeue returns the messages for which there is no queue; these stay parked. flags returns routing.Served for a
// message that has already waited for its delay, and otherwise 0.
func (s *Set) Requeue(
	ctx context.Context, messages []parked.Message, flags func(*parked.Message) routing.Flag,
) (stay []*parked.Message, err error) {
	// A newer value must not be stored between this check and the commit, or it would be delivered before the older
	// one.
	thaw := s.dir.Guard.Freeze()
	defer thaw()
	messages, err = s.removeReplaced(ctx, messages)
	if err != nil || len(messages) == 0 {
		return nil, err
	}
	// If there is no room, fail only while an earlier requeued record is still queued, since its delivery will free
	// room. Otherwise waiting would not help, so go on: these messages free room once they are delivered.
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

// A requeue collects the parked messages that one commit moves back to the journal.
type requeue struct {
	plan    *Plan
	records routing.Requeue
	move    receipts.Move
	refs    []uint64        // the messages' ids in the parked store
	queues  map[string]bool // the names of the queues that get at least one of the messages
}

// add adds a parked message to those that one commit moves back to the journal. It returns false, and adds nothing, if
// no queue takes the message.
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
		// The message is a broadcast to all sites. It was addressed to one site only while it was parked.
		m.To = ""
	}
	r.records.Add(&m.Envelope, m.Lineage, routing.Meta{Flags: flags}, queues...)
	r.move.Add(&m.Lineage, ReceiptState(m), m.Destination, queues)
	r.refs = append(r.refs, m.Ref)
	for _, name := range queues {
		r.queues[name] = true
	}
	return true
}

// commitRequeue writes parked messages to the journal as new records, and removes them from the parked store. The
// caller holds s.requeuing.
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

// finishRequeue removes from the parked store any messages that an interrupted requeue has already written to the
// journal. It must succeed before a caller reads parked messages in order to change them.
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
