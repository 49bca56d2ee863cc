package receipts

import (
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// A sink never delivers a duplicate, so the receipt for a duplicate gives the state of the message's first copy. Until
// the first copy is settled, the tracker lists the duplicate as unsettled in a separate account, named by this prefix
// and the sink's name. An Alias links the duplicate to the first copy's claim.

const duplicatesPrefix = "(duplicates)"

// AddDuplicates keeps some duplicates at a sink unsettled until their first copies are settled. Each Alias names a
// duplicate, and has the position of its first copy's claim. Call AddDuplicates before committing dedupe's decision
// that these messages are duplicates.
func (t *Tracker) AddDuplicates(sink string, aliases []Alias) {
	var sources routing.Sources
	for _, a := range aliases {
		sources.Add(a.Source)
	}
	t.addAliases(duplicatesPrefix+sink, aliases, sources)
}

// SinksWithDuplicates returns the sinks at which some duplicate waits for its first copy to be settled. The result
// includes sinks that are no longer configured.
func (t *Tracker) SinksWithDuplicates() (sinks []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for account := range t.counts {
		if sink, ok := strings.CutPrefix(account, duplicatesPrefix); ok {
			sinks = append(sinks, sink)
		}
	}
	return sinks
}

// A Finder looks up the messages that made the claims at the given journal positions, and returns their states. It
// leaves out a message that is no longer in any queue.
type Finder func(claims *positions.Bitmap) (*positions.Map, error)

// FollowDuplicates gives each duplicate at a sink the state of its first copy. It looks only at claims that lie before
// the given position, since later first copies are known to be still queued.
//
// A first copy that find does not return counts as delivered, because a discard would have been reported. There is one
// exception. Damage to the journal may have destroyed records before a certain position, which the function doubted
// returns. If the missing copy's claim is before that position, its duplicates are reported as lost.
func (t *Tracker) FollowDuplicates(sink string, before uint64, find Finder, doubted func() uint64) error {
	account := duplicatesPrefix + sink
	claims := &positions.Bitmap{}
	for alias := range t.unsettledAliases(account, func(r envelope.Run) bool { return r.First < before }) {
		if alias.Position < before {
			claims.Add(alias.Position)
		}
	}
	if claims.Empty() {
		return nil
	}

	s := t.beginSearch("")
	found, err := find(claims)
	t.endSearch(s)
	if err != nil {
		return err
	}
	// Leave out the first copies that were requeued during the search, which may have missed them. The next call looks
	// for them again.
	claims.RemoveAll(&s.moved)

	lost := claims.Clone()
	lost.RemoveRun(envelope.Run{First: doubted(), End: envelope.MaxPosition})
	states := &positions.Map{}
	for run, state := range positions.Spans(positions.Everywhere,
		positions.MapOf(claims, envelope.Delivered), positions.MapOf(lost, envelope.Lost)) {
		states.Set(run, state)
	}
	for run, state := range positions.Spans(positions.Everywhere, found) {
		states.Set(run, state)
	}
	t.followAliases(account, states)
	return nil
}

// followClaims updates the duplicates at every sink. claims has the new state of each first copy, at the position of
// its claim, and each duplicate gets the state of its first copy. It returns how many duplicates changed.
func (t *Tracker) followClaims(claims *positions.Map) (changed uint64) {
	if claims.Empty() {
		return 0
	}
	for _, sink := range t.SinksWithDuplicates() {
		changed += t.followAliases(duplicatesPrefix+sink, claims)
	}
	return changed
}

// LoseUnaliasedDuplicates reports a duplicate as lost if damage to the journal has destroyed its Alias. Without that
// link to its first copy, the duplicate would never be settled. Call it when the node starts, before dedupe runs.
func (t *Tracker) LoseUnaliasedDuplicates() {
	for _, sink := range t.SinksWithDuplicates() {
		r := &Reporter{tracker: t, account: duplicatesPrefix + sink}
		// Ignore the error: this reconciliation reads no file, so it cannot fail.
		_, _ = r.Reconcile(func(a *Reconciliation) error {
			a.FoundAliased(func(uint64) bool { return true })
			return nil
		})
	}
}
