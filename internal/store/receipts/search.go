package receipts

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/positions"
)

// A search looks through the journal and the parked store while messages move between them, so it could miss one.
// The tracker therefore shows each search what moves while the search is under way. The tracker's lock guards it.
type search struct {
	account string
	unseen  map[uint64]*positions.Map // by lane: the account's unsettled messages that have not been found yet
	moved   positions.Bitmap          // the claims of the messages that have been requeued since the search began
}

// beginSearch waits for a move that is under way. The caller must call endSearch.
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

// stored returns a copy, by lane, of an account's unsettled messages whose commit is over. The caller holds t.mu.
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

// loseUnseen reports as lost the messages that a search has not found, and returns how many those are.
func (t *Tracker) loseUnseen(s *search) (lost uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, unseen := range s.unseen {
		for run := range positions.Spans(positions.Everywhere, unseen) {
			lost += t.updateRun(id, s.account, run, envelope.Lost)
		}
	}
	t.note()
	return lost
}
