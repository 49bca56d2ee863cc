package journal

import (
	"maps"
	"slices"

	"github.com/relay/relay/internal/base/wire"
)

// An Epoch is the records from First up to End. One process wrote them all, with no failed write in between.
type Epoch struct{ ID, First, End uint64 }

// Epochs are a journal's epochs, oldest first.
type Epochs []Epoch

// maxEpochs is how many Epoch values (ranges of records that one process wrote) a journal remembers. If an older epoch
// is forgotten, a message may be delivered twice, but is never lost.
const maxEpochs = 1024

// At returns the ID of the Epoch that contains a position, or zero if no known epoch contains it.
func (es Epochs) At(position uint64) uint64 {
	for _, e := range slices.Backward(es) {
		if e.First <= position && position < e.End {
			return e.ID
		}
	}
	return 0
}

// state is what a snapshot stores: everything that reading the journal from its start would find out.
type state struct {
	Head
	epochs Epochs
	notes  folders
}

func newState() state {
	return state{Head: Head{Totals: Totals{recent: map[string]Tally{}}}, notes: folders{}}
}

// add updates the journal's end and its totals for a new entry. It changes the totals in place, so they must not have
// been given to a reader yet.
func (s *state) add(e *Entry) {
	s.Position = e.End().Position
	for _, r := range e.Routes {
		s.Totals.recent[r.Destination] = r.Before.Plus(r.Tally)
	}
	if n := len(s.epochs); n == 0 || s.epochs[n-1].ID != e.Epoch {
		s.epochs = append(s.epochs[max(0, n+1-maxEpochs):], Epoch{ID: e.Epoch, First: e.Place.Position})
	}
	s.epochs[len(s.epochs)-1].End = s.Position
}

// encode returns a snapshot's payload:
//
//	number of epochs, and for each: id, first, end
//	number of totals, and for each: destination, count, bytes
//	the notes
func (s *state) encode() []byte {
	b := wire.Uints(nil, uint64(len(s.epochs)))
	for _, e := range s.epochs {
		b = wire.Uints(b, e.ID, e.First, e.End)
	}
	totals := maps.Collect(s.Totals.All())
	b = wire.Uints(b, uint64(len(totals)))
	for _, name := range slices.Sorted(maps.Keys(totals)) {
		b = wire.Uints(wire.Bytes(b, name), totals[name].Count, totals[name].Bytes)
	}
	for _, notes := range s.notes {
		b = notes.encode(b)
	}
	return b
}

func decodeState(f *frame) state {
	s := newState()
	r := wire.Reader{Rest: f.payload}
	s.Position = f.position
	for n := r.Uint(); n > 0 && !r.Bad; n-- {
		s.epochs = append(s.epochs, Epoch{r.Uint(), r.Uint(), r.Uint()})
	}
	for n := r.Uint(); n > 0 && !r.Bad; n-- {
		name := r.Text()
		s.Totals.recent[name] = Tally{r.Uint(), r.Uint()}
	}
	s.notes.set(decodeNotes(r.Rest))
	return s
}
