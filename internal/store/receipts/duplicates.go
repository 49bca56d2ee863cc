package receipts

import (
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// A sink never delivers a duplicate, so a duplicate has the state of its first copy. Until the first copy is
// settled, the duplicate stays in a second account of the sink, with an alias to the first copy's claim.

const duplicatesPrefix = "(duplicates)"

// AddDuplicates makes some duplicates at a sink wait for their first copies. Each alias has the position of the
// first copy's claim. Call it before the verdicts on the duplicates are committed.
func (t *Tracker) AddDuplicates(sink string, aliases []Alias) {
	var sources routing.Sources
	for _, a := range aliases {
		sources.Add(a.Source)
	}
	t.addAliases(duplicatesPrefix+sink, aliases, sources)
}

// SinksWithDuplicates returns the sinks at which any duplicate waits, whether or not they are still configured.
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

// A Finder returns the states of the messages whose claims are at some positions. It leaves out each message that
// no queue has any more.
type Finder func(claims *positions.Bitmap) (*positions.Map, error)

// FollowDuplicates gives the duplicates at a sink the states of their first copies. It looks only at the claims
// before a position, since later first copies are known to be queued.
//
// A first copy that find does not have is delivered, because a discard would have been reported. But if its claim
// lies before the position that doubted returns, damage may have taken it, and its duplicates are reported as lost.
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
	claims.RemoveAll(&s.moved) // The next call finds these.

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

// followClaims gives duplicates at every sink the states that a map has for their first copies' claims. It returns
// how many duplicates changed.
func (t *Tracker) followClaims(claims *positions.Map) (changed uint64) {
	if claims.Empty() {
		return 0
	}
	for _, sink := range t.SinksWithDuplicates() {
		changed += t.followAliases(duplicatesPrefix+sink, claims)
	}
	return changed
}

// LoseUnaliasedDuplicates reports as lost the duplicates whose aliases damage has taken, since nothing else would
// settle them. Call it at a start, before dedupe runs.
func (t *Tracker) LoseUnaliasedDuplicates() {
	for _, sink := range t.SinksWithDuplicates() {
		r := &Reporter{tracker: t, account: duplicatesPrefix + sink}
		_, _ = r.Audit(func(a *Audit) error { // It reads no file, so it cannot fail.
			a.FoundAliased(func(uint64) bool { return true })
			return nil
		})
	}
}
