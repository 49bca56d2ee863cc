package positions

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
)

// A Map gives a state to some positions. Every other position has no state, which is written as envelope.Unsaid.
// Positions are grouped in chunks of 1,024. A chunk with mixed states takes one bit for each position and state. A
// chunk with a single state takes a few bytes. The zero value is empty, and a nil Map can be read.
//
// A Map is stored as one [Set] for each state. The set's key is a prefix followed by the state's number.
type Map struct{ sets []stateSet }

type stateSet struct {
	state envelope.State
	*Bitmap
}

// MapOf returns a map in which every position of b has the state s. The map shares b's memory.
func MapOf(b *Bitmap, s envelope.State) *Map { return &Map{[]stateSet{{s, b}}} }

func (m *Map) all() []stateSet {
	if m == nil {
		return nil
	}
	return m.sets
}

func (m *Map) of(s envelope.State) *Bitmap {
	byState := func(set stateSet, s envelope.State) int { return cmp.Compare(set.state, s) }
	i, found := slices.BinarySearchFunc(m.sets, s, byState)
	if !found {
		m.sets = slices.Insert(m.sets, i, stateSet{s, &Bitmap{}})
	}
	return m.sets[i].Bitmap
}

// Set gives the state s to every position in r. The state envelope.Unsaid removes the positions from m.
func (m *Map) Set(r envelope.Run, s envelope.State) {
	for _, set := range m.sets {
		if set.state != s {
			set.RemoveRun(r)
		}
	}
	if s != envelope.Unsaid {
		m.of(s).AddRun(r)
	}
}

// Changes returns the parts of r that have a state in m, and whose state is not s.
func (m *Map) Changes(r envelope.Run, s envelope.State) (changes envelope.Runs) {
	for run, state := range Spans(r, m) {
		if state != s {
			changes = changes.Add(run.First, run.End)
		}
	}
	return changes
}

// Raise gives the state s to the positions in r, except those that already have a state with a higher number.
func (m *Map) Raise(r envelope.Run, s envelope.State) {
	higher := &Map{}
	for run, state := range Spans(r, m) {
		if state > s {
			higher.Set(run, state)
		}
	}
	m.Set(r, s)
	for run, state := range Spans(r, higher) {
		m.Set(run, state)
	}
}

// Any reports whether m has a state for any position in r.
func (m *Map) Any(r envelope.Run) bool {
	for range Spans(r, m) {
		return true
	}
	return false
}

// At returns the state of a position.
func (m *Map) At(position uint64) envelope.State {
	for _, set := range m.all() {
		if set.Has(position) {
			return set.state
		}
	}
	return envelope.Unsaid
}

// Count returns how many positions have a state for which pick is true. A nil pick
// counts every state.
func (m *Map) Count(pick func(envelope.State) bool) (n uint64) {
	for _, set := range m.all() {
		if pick == nil || pick(set.state) {
			n += set.count
		}
	}
	return n
}

// Empty reports whether no position has a state.
func (m *Map) Empty() bool { return m.Count(nil) == 0 }

// AddTo adds m's positions to a bitmap.
func (m *Map) AddTo(b *Bitmap) {
	for _, set := range m.all() {
		b.AddAll(set.Bitmap)
	}
}

// From returns the positions of m that are at or after a position. It copies none of the earlier ones.
func (m *Map) From(position uint64) *Bitmap {
	later := &Bitmap{}
	for _, s := range m.all() {
		part := &Bitmap{}
		for _, number := range s.appendNumbers(nil, envelope.Run{First: position, End: Everywhere.End}) {
			part.put(number, *s.chunks[number])
		}
		later.AddAll(part)
	}
	later.RemoveBefore(position)
	return later
}

// Clone returns a copy of m. The copy has no unsaved changes, so Flush would write nothing for it.
func (m *Map) Clone() *Map {
	clone := &Map{}
	for _, set := range m.all() {
		clone.sets = append(clone.sets, stateSet{set.state, set.Clone()})
	}
	return clone
}

// Everywhere is the range that contains all positions.
var Everywhere = envelope.Run{End: envelope.MaxPosition}

// First returns the lowest position that has a state in any of the maps. If all the maps are empty, it returns
// Everywhere.End.
func First(layers ...*Map) uint64 {
	first := Everywhere.End
	for _, m := range layers {
		for _, set := range m.all() {
			first = min(first, set.First())
		}
	}
	return first
}

// Spans yields, in order, the longest ranges of consecutive positions that have the same state. It looks only at the
// positions in within. If several maps give a position a state, the state with the highest number wins. The maps must
// not change during the loop.
func Spans(within envelope.Run, layers ...*Map) iter.Seq2[envelope.Run, envelope.State] {
	return func(yield func(envelope.Run, envelope.State) bool) {
		var sets []stateSet
		var numbers []uint64
		for _, m := range layers {
			for _, set := range m.all() {
				if set.count > 0 {
					sets = append(sets, set)
					numbers = set.appendNumbers(numbers, within)
				}
			}
		}
		slices.SortFunc(sets, func(a, b stateSet) int { return cmp.Compare(b.state, a.state) })
		slices.Sort(numbers)

		var open envelope.Run
		var state envelope.State
		add := func(r envelope.Run, s envelope.State) bool {
			if s == state && r.First == open.End {
				open.End = r.End
				return true
			}
			more := state == envelope.Unsaid || yield(open, state)
			open = r
			state = s
			return more
		}
		for _, number := range slices.Compact(numbers) {
			if !spansOfChunk(number, within, sets, add) {
				return
			}
		}
		add(envelope.Run{}, envelope.Unsaid)
	}
}

// spansOfChunk calls add for the positions of one chunk that have a state. If add returns false, spansOfChunk stops and
// returns false. The sets must be sorted with the highest state first.
func spansOfChunk(
	number uint64,
	within envelope.Run,
	sets []stateSet,
	add func(envelope.Run, envelope.State) bool,
) bool {
	type layer struct {
		*chunk
		state envelope.State
	}
	layers := make([]layer, 0, 4)
	for _, set := range sets {
		if c := set.chunks[number]; c != nil {
			layers = append(layers, layer{c, set.state})
		}
	}
	r := inChunk(within, number)
	if layers[0].chunk == full {
		return add(r, layers[0].state)
	}
	for p := r.First; p < r.End; p++ {
		for _, l := range layers {
			if l.has(p) {
				if !add(envelope.Run{First: p, End: p + 1}, l.state) {
					return false
				}
				break
			}
		}
	}
	return true
}

// Flush saves m's changes since the last Flush or LoadMaps. It adds them to notes, under keys that begin with prefix,
// for the caller to commit.
func (m *Map) Flush(notes journal.Notes, j *journal.Journal, prefix string) {
	for _, set := range m.sets {
		if len(set.changed) > 0 {
			set.Flush(notes, Set{j, prefix + strconv.Itoa(int(set.state)) + "/"})
		}
	}
}

// LoadMaps returns the maps that are stored under prefix + NAME + "/", keyed by NAME.
func LoadMaps(j *journal.Journal, prefix string) map[string]*Map {
	loaded := map[string]*Map{}
	for key, note := range j.Notes(prefix) {
		parts := strings.Split(key, "/")
		if len(parts) < 2 {
			continue
		}
		name := strings.Join(parts[:len(parts)-2], "/")
		state, _ := strconv.ParseUint(parts[len(parts)-2], 10, 8)
		number, _ := strconv.ParseUint(parts[len(parts)-1], 16, 64)
		if loaded[name] == nil {
			loaded[name] = &Map{}
		}
		loaded[name].of(envelope.State(state)).put(number, decode(note))
	}
	return loaded
}

// LoadMap returns the map that is stored under a prefix, or an empty map if there is
// none.
func LoadMap(j *journal.Journal, prefix string) *Map { return cmp.Or(LoadMaps(j, prefix)[""], &Map{}) }
