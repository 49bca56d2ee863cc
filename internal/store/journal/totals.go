package journal

import (
	"iter"
	"maps"

	"github.com/relay/relay/internal/base/wire"
)

// Totals count, for each destination, the messages and bytes that have ever been routed to it. Journal.ForgetRoutes
// resets a destination's count. A Totals value never changes once a reader has it.
//
// Each commit makes a new value, and copies only the totals that have changed recently. So a commit costs about the
// same however many destinations there are.
type Totals struct {
	base   *map[string]Tally // the older totals, shared by many Totals values; may be nil
	recent map[string]Tally  // the totals that have changed since base was made
}

// Of returns a destination's total.
func (t Totals) Of(destination string) Tally {
	if total, ok := t.recent[destination]; ok || t.base == nil {
		return total
	}
	return (*t.base)[destination]
}

// All yields every destination with its total.
func (t Totals) All() iter.Seq2[string, Tally] {
	return func(yield func(string, Tally) bool) {
		for name, total := range t.recent {
			if !yield(name, total) {
				return
			}
		}
		if t.base == nil {
			return
		}
		for name, total := range *t.base {
			if _, changed := t.recent[name]; !changed && !yield(name, total) {
				return
			}
		}
	}
}

// ChangedSince yields the destinations whose total in t differs from their total in earlier. It leaves out the
// destinations that Journal.ForgetRoutes has deleted.
func (t Totals) ChangedSince(earlier Totals) iter.Seq[string] {
	candidates := t.All()
	if t.base == earlier.base {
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

// maxRecent limits the size of Totals.recent. When the map reaches this size, clone merges it into a new Totals.base.
const maxRecent = 128

// clone returns a copy of the totals. The caller may change the copy's map of recently changed totals.
func (t Totals) clone() Totals {
	if len(t.recent) < maxRecent {
		return Totals{t.base, maps.Clone(t.recent)}
	}
	return Totals{new(maps.Collect(t.All())), map[string]Tally{}}
}

// without returns the totals with the named destinations left out. With no names, it returns t itself.
func (t Totals) without(names []string) Totals {
	if len(names) == 0 {
		return t
	}
	rest := maps.Collect(t.All())
	for _, name := range names {
		delete(rest, name)
	}
	return Totals{&rest, map[string]Tally{}}
}

func encodeNames(names []string) (b []byte) {
	for _, name := range names {
		b = wire.Bytes(b, name)
	}
	return b
}

func decodeNames(b []byte) (names []string) {
	for r := (wire.Reader{Rest: b}); r.More(); {
		names = append(names, r.Text())
	}
	return names
}
