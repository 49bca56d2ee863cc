package journal

import (
	"iter"
	"maps"
)

// Totals are all that was ever routed to each destination. A value never changes once it is shown.
//
// Each commit makes a new one, so it copies only the totals that have changed lately. Its cost then
// hardly follows the number of destinations.
type Totals struct {
	settled *map[string]Tally // shared by many values; may be nil
	recent  map[string]Tally
}

// Of returns a destination's total.
func (t Totals) Of(destination string) Tally {
	if total, ok := t.recent[destination]; ok || t.settled == nil {
		return total
	}
	return (*t.settled)[destination]
}

// All yields every destination with its total.
func (t Totals) All() iter.Seq2[string, Tally] {
	return func(yield func(string, Tally) bool) {
		for name, total := range t.recent {
			if !yield(name, total) {
				return
			}
		}
		if t.settled == nil {
			return
		}
		for name, total := range *t.settled {
			if _, changed := t.recent[name]; !changed && !yield(name, total) {
				return
			}
		}
	}
}

// ChangedSince yields the destinations whose totals differ from earlier ones.
func (t Totals) ChangedSince(earlier Totals) iter.Seq[string] {
	candidates := t.All()
	if t.settled == earlier.settled {
		candidates = maps.All(t.recent)
	}
	return func(yield func(string) bool) {
		for name, total := range candidates {
			if total != earlier.Of(name) && !yield(name) {
				return
			}
		}
	}
}

// maxRecent is the number of recent totals at which they join the settled ones.
const maxRecent = 128

// clone returns a copy that may be set.
func (t Totals) clone() Totals {
	if len(t.recent) < maxRecent {
		return Totals{t.settled, maps.Clone(t.recent)}
	}
	return Totals{new(maps.Collect(t.All())), map[string]Tally{}}
}
