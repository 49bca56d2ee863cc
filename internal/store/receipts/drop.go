package receipts

import (
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// A source, such as an outbox table, keeps each message until it is settled. When another relay takes the source over,
// this node drops its own copies. A dropped message must never look settled, or the source would delete it. So its
// state is Lost.

// A Part selects some of the messages of one lane, by their positions.
type Part struct {
	Lane      uint64
	Positions *positions.Bitmap // nil means every position
}

// Has reports whether a message, named by its lane and its position there, is one of the selected messages.
func (p Part) Has(s routing.Source) bool {
	return s.Lane == p.Lane && (p.Positions == nil || p.Positions.Has(s.Position))
}

// in returns the positions of the selected messages that have any state in the given map.
func (p Part) in(states *positions.Map) *positions.Bitmap {
	found := &positions.Bitmap{}
	states.AddTo(found)
	if p.Positions != nil {
		found.KeepOnly(p.Positions, 0)
	}
	return found
}

// Destinations returns the names of the destinations at which any of the selected messages of a lane is unsettled.
func (t *Tracker) Destinations(p Part) map[string]bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	names := map[string]bool{}
	if l := t.lanes[p.Lane]; l != nil {
		for account, states := range l.unsettled {
			if !p.in(states).Empty() {
				names[routing.Owner(strings.TrimPrefix(account, duplicatesPrefix))] = true
			}
		}
	}
	return names
}

// Drop gives the state Lost to the selected messages of a lane that are unsettled, and calls remove, which must remove
// their copies. The states are synced first, so no crash can make a dropped message look delivered.
//
// The messages stay listed at their destinations until remove has succeeded. So after an error or a crash,
// Destinations still says where copies may be left, and a second call of Drop removes those.
//
// Some forwarded records were freed to make room, so they can no longer be found by their Source. freed returns the
// positions that those records had in the journal. Call it after searching the journal, so that a record which is freed
// during the search is not missed.
func (t *Tracker) Drop(p Part, remove func(freed func() *positions.Bitmap) error) error {
	t.eachUnsettled(p, func(l *lane, _ string, run envelope.Run) { l.ends.Set(run, envelope.Lost) })
	if err := t.journal.Sync(); err != nil {
		return err
	}
	if err := remove(func() *positions.Bitmap { return t.freedCopies(p) }); err != nil {
		return err
	}

	t.eachUnsettled(p, func(_ *lane, account string, run envelope.Run) {
		t.updateRun(p.Lane, account, run, envelope.Lost)
	})
	t.mu.Lock()
	for account := range t.aliases {
		t.forgetAliases(account)
	}
	t.mu.Unlock()
	return t.journal.Sync()
}

// eachUnsettled calls edit, with the tracker locked, for each range of the selected messages that is unsettled in some
// account. It then gives the changes to the journal.
func (t *Tracker) eachUnsettled(p Part, edit func(l *lane, account string, run envelope.Run)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.lanes[p.Lane]
	if l == nil {
		return
	}
	stored := envelope.Run{End: t.Mark(p.Lane).Position}
	for account, states := range l.unsettled {
		for run := range positions.Spans(stored, positions.MapOf(p.in(states), envelope.Lost)) {
			edit(l, account, run)
			for w := range l.watchers {
				w.changed(run)
			}
		}
	}
	t.unnoted[p.Lane] = true
	t.note()
}

// freedCopies returns the journal positions of the selected messages that were forwarded, and whose copies were then
// dropped to make room.
func (t *Tracker) freedCopies(p Part) *positions.Bitmap {
	var queues []string
	t.mu.Lock()
	for account := range t.aliases {
		if !strings.HasPrefix(account, duplicatesPrefix) {
			queues = append(queues, account)
		}
	}
	t.mu.Unlock()

	freed := &positions.Bitmap{}
	for _, queue := range queues {
		for alias := range t.unsettledAliases(queue, nil) {
			if p.Has(alias.Source) {
				freed.Add(alias.Position)
			}
		}
	}
	return freed
}
