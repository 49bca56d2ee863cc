package receipts

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/positions"
)

// A search is one attempt to find messages in the journal and in the parked store. Messages can move between those two
// places meanwhile, so the search could miss a message. The tracker therefore tells each running search which messages
// move. The tracker's lock guards the fields.
type search struct {
	account string
	// unseen has, by lane, the unsettled messages that the search has not found yet.
	unseen map[uint64]*positions.Map
	// moved has the positions of the claims of the messages that went from the parked store back to the journal during
	// the search.
	moved positions.Bitmap
}

// beginSearch starts a search for the unsettled messages of an account (see lane.unsettled). If Tracker.Move is
// running, beginSearch first waits for it to return. The caller must call endSearch.
func (t *Tracker) beginSearch(account string) *search {
	t.moving.Lock()
	defer t.moving.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	s := &search{account: account, unseen: t.stored(account)}
	t.searches[s] = true
	return s
}

func (t *Tracker) endSearch(s *search) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.searches, s)
}

// stored returns a copy, by lane, of the states of the unsettled messages in an account (see lane.unsettled). It leaves
// out messages that are still being written to the journal. The caller holds t.mu.
func (t *Tracker) stored(account string) map[uint64]*positions.Map {
	byLane := map[uint64]*positions.Map{}
	for id, l := range t.lanes {
		if states := l.unsettled[account]; !states.Empty() {
			byLane[id] = states.Clone()
			byLane[id].Set(t.beyondMark(id), envelope.Unsaid)
		}
	}
	return byLane
}

func (s *search) sawMessages(account string, lane uint64, run envelope.Run) {
	if unseen := s.unseen[lane]; account == s.account && unseen != nil {
		unseen.Set(run, envelope.Unsaid)
	}
}

func (s *search) sawClaims(claims []uint64) {
	for _, position := range claims {
		s.moved.Add(position)
	}
}

// loseUnseen gives the state Lost to the messages that a search has not found. It returns the number of those messages.
// That number leaves out the messages that are lost already, as during a Drop.
func (t *Tracker) loseUnseen(s *search) (lost uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, unseen := range s.unseen {
		for run := range positions.Spans(positions.Everywhere, unseen) {
			ends := t.lane(id).ends
			before := ends.Count(envelope.State.Missing)
			t.updateRun(id, s.account, run, envelope.Lost)
			lost += ends.Count(envelope.State.Missing) - before
		}
	}
	t.note()
	return lost
}
