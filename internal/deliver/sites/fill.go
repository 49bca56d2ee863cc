package sites

import (
	"context"
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/positions"
)

// NeedsFill reports whether the site may lack current values that are not in its queue. That is so if the site is new,
// has a new data directory, has lost data, or asks for a new topic.
func (s *Site) NeedsFill() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fleet.State() != nil && s.asked != nil && !s.filled.covers(s.asked)
}

// WasFilled reports whether the site's present data directory has been given the values of some topics before.
func (s *Site) WasFilled() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.filled != nil && s.asked != nil && s.filled.node == s.asked.node
}

// covers reports whether a node that has been given all that r asks for also has all that other asks for.
func (r *request) covers(other *request) bool {
	isNew := func(pattern string) bool { return !r.wants(pattern) }
	return r != nil && r.node == other.node && !slices.ContainsFunc(other.topics, isNew)
}

// Fill puts into the site's queue the current values that the site asks for and may lack. Only the goroutine that moves
// the cursor may call it, while no batch is under way. See forward.Ledger.Offer for what else the caller must do.
func (s *Site) Fill(ctx context.Context) error { return s.fill(ctx, true) }

// FillIfComplete records that the site is filled, if it turns out to lack no value. Otherwise it changes nothing. It
// never moves the cursor, so it needs no new lane.
func (s *Site) FillIfComplete(ctx context.Context) error { return s.fill(ctx, false) }

func (s *Site) fill(ctx context.Context, mayQueue bool) error {
	f := s.fleet
	// No record is freed meanwhile, so a value that ends during the call is still there for Prune to remove.
	defer s.dir.Pin()()
	defer f.NoteChange()
	if err := f.AdvanceState(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	asked := s.asked
	had := s.filled
	s.mu.Unlock()
	if had != nil && had.node != asked.node {
		had = nil
	}

	unwanted := &positions.Bitmap{}
	found, err := f.describe(ctx, s.passedValues(), func(m *envelope.Envelope, position uint64) bool {
		switch {
		case had != nil && had.wants(m.Topic):
			return false
		case !asked.wants(m.Topic):
			unwanted.Add(position)
			return false
		}
		return true
	})
	if err != nil || (len(found.runs) > 0 && !mayQueue) {
		return err
	}
	// Only the settling of a value needs to know that this site did not take it.
	unwanted.KeepOnly(f.UnsettledValues(), 0)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.ledger.Offer(found.runs, found.tally, unwanted)
	// Save the queue first, so that no crash leaves the site noted as filled without the values in its queue.
	s.ledger.Save(journal.Notes{})
	s.setFilled(asked)
	s.narrowFilled()
	return nil
}

// passedValues returns the current values that are neither queued for the site, nor parked, nor forwarded to it.
func (s *Site) passedValues() *positions.Bitmap {
	current := s.fleet.currentValues()
	unsettled := &positions.Bitmap{}
	s.ledger.AddUnsettled(unsettled)
	current.RemoveAll(unsettled)
	return inState(s.queue.View(nil), current, queue.Finished)
}

// LostData records that the site has lost messages that it had acknowledged, as after a restore from a backup. It is
// then given all the current values again.
func (s *Site) LostData() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.filled != nil {
		s.setFilled(&request{node: s.filled.node, topics: []string{}})
	}
}

// narrowFilled removes from s.filled the topics that the site no longer asks for, because their values will pass the
// site by from now on. The caller holds s.mu.
func (s *Site) narrowFilled() {
	had := s.filled
	if had == nil || !slices.ContainsFunc(had.topics, func(pattern string) bool { return !s.asked.wants(pattern) }) {
		return
	}
	both := slices.DeleteFunc(slices.Concat(had.topics, s.asked.topics), func(pattern string) bool {
		return !had.wants(pattern) || !s.asked.wants(pattern)
	})
	slices.Sort(both)
	s.setFilled(&request{node: had.node, topics: slices.Compact(both)})
}

// setFilled changes and saves s.filled. The caller holds s.mu.
func (s *Site) setFilled(r *request) {
	if !s.retired {
		s.filled = r
		s.dir.Messages.SetNote(notekey.Filled+s.queue.Name(), encodeMembership(0, r))
	}
}
