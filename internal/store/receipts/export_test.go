package receipts

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// These methods let tests change a tracker's lists of unsettled messages directly, without a Reporter or a commit.

func (t *Tracker) Add(account string, sources routing.Sources) { t.add(account, sources) }

func (t *Tracker) Update(account string, sources routing.Sources, s envelope.State) uint64 {
	return t.update(account, sources, s)
}

func (t *Tracker) FollowAliases(account string, states *positions.Map) (changed uint64, notesLeft int) {
	return t.followAliases(account, states), len(t.aliases[account])
}
