package receipts

import (
	"fmt"
	"slices"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// aliasPrefix, a party, a slash, and a lane and a position in hex are the key of a note that holds an
// alias's length and Local.
const aliasPrefix = "alias/"

// An Alias ties a run of a lane to as many positions of this node's journal, where no record does: a
// duplicate to the record whose claim it met, or a forwarded message to the copy that was dropped for room.
type Alias struct {
	Lane uint64
	envelope.Run
	Local uint64 // the position for the first
}

// Locals returns the positions in this node's journal.
func (a *Alias) Locals() envelope.Run { return envelope.Run{First: a.Local, End: a.Local + a.Len()} }

// Duplicates returns the party that owes a sink's duplicates until their first copies are settled.
func Duplicates(sink string) string { return duplicatesPrefix + sink }

const duplicatesPrefix = "(duplicates)"

// AddAlias returns aliases with one more position.
func AddAlias(aliases []Alias, s routing.Source, local uint64) []Alias {
	if n := len(aliases); n > 0 {
		if a := &aliases[n-1]; a.Lane == s.Lane && a.End == s.Position && a.Locals().End == local {
			a.End++
			return aliases
		}
	}
	return append(aliases, Alias{s.Lane, envelope.Run{First: s.Position, End: s.Position + 1}, local})
}

func (a *Alias) key(party string) string {
	return fmt.Sprintf("%s%s/%x.%x", aliasPrefix, party, a.Lane, a.First)
}

func loadAliases(j *journal.Journal) map[string][]Alias {
	aliases := map[string][]Alias{}
	for key, note := range j.Notes(aliasPrefix) {
		i := strings.LastIndex(key, "/")
		r := wire.Reader{Rest: note}
		lane, first, _ := strings.Cut(key[i+1:], ".")
		run := envelope.Run{First: parseHex(first), End: parseHex(first) + r.Uint()}
		aliases[key[:max(i, 0)]] = append(aliases[key[:max(i, 0)]], Alias{parseHex(lane), run, r.Uint()})
	}
	return aliases
}

// Tie notes aliases for records that a party owes.
func (t *Tracker) Tie(party string, aliases []Alias) {
	t.mu.Lock()
	defer t.mu.Unlock()
	notes := journal.Notes{}
	for _, a := range aliases {
		notes[a.key(party)] = wire.Uints(nil, a.Len(), a.Local)
	}
	t.aliases[party] = append(t.aliases[party], aliases...)
	t.journal.SetNotes(notes)
}

// Aliases returns a party's aliases, and forgets those of which it no longer owes any record.
func (t *Tracker) Aliases(party string) []Alias {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.aliases[party]) == 0 {
		return nil
	}
	notes := journal.Notes{}
	t.aliases[party] = slices.DeleteFunc(t.aliases[party], func(a Alias) bool {
		for range positions.Spans(a.Run, t.lane(a.Lane).owed[party]) {
			return false
		}
		notes[a.key(party)] = nil
		return true
	})
	t.journal.SetNotes(notes)
	return slices.Clone(t.aliases[party])
}

// UpdateAliased is Update for the records that are tied to this node's positions, each with the state
// that a map gives its position.
func (t *Tracker) UpdateAliased(party string, states *positions.Map) (changed uint64) {
	if states.Empty() {
		return 0
	}
	by := map[envelope.State]routing.Sources{}
	for _, a := range t.Aliases(party) {
		for r, s := range positions.Spans(a.Locals(), states) {
			sources := by[s]
			sources.AddRun(a.Lane, envelope.Run{First: a.First + r.First - a.Local, End: a.First + r.End - a.Local})
			by[s] = sources
		}
	}
	for s, sources := range by {
		changed += t.Update(party, sources, s)
	}
	return changed
}
