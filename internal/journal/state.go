package journal

import (
	"bytes"
	"maps"
	"slices"

	"github.com/relay/relay/internal/wire"
)

// An Epoch is the records from First up to End, written by one process without a failure between.
type Epoch struct{ ID, First, End uint64 }

// Epochs are a journal's epochs, oldest first.
type Epochs []Epoch

// maxEpochs bounds the list. Forgetting an epoch can cause a repeat, never a loss.
const maxEpochs = 1024

// At returns the id of the epoch that wrote a position, or zero if it is not known.
func (es Epochs) At(position uint64) uint64 {
	for _, e := range slices.Backward(es) {
		if e.First <= position && position < e.End {
			return e.ID
		}
	}
	return 0
}

// state is what a snapshot holds: all that reading the journal from its start would tell.
type state struct {
	Head
	epochs Epochs
	notes  Notes
}

func newState() state { return state{Head: Head{Totals: map[string]Tally{}}, notes: Notes{}} }

// add accounts for an entry. The caller sees to it that nobody else holds s.Totals.
func (s *state) add(e *Entry) {
	s.Position = e.End().Position
	for _, r := range e.Routes {
		s.Totals[r.Destination] = r.Before.Plus(r.Tally)
	}
	if n := len(s.epochs); n == 0 || s.epochs[n-1].ID != e.Epoch {
		s.epochs = append(s.epochs[max(0, n+1-maxEpochs):], Epoch{ID: e.Epoch, First: e.Place.Position})
	}
	s.epochs[len(s.epochs)-1].End = s.Position
}

func (s *state) setNotes(notes Notes) {
	for key, value := range notes {
		if len(value) == 0 {
			delete(s.notes, key)
		} else {
			s.notes[key] = bytes.Clone(value)
		}
	}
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
	b = wire.Uints(b, uint64(len(s.Totals)))
	for _, name := range slices.Sorted(maps.Keys(s.Totals)) {
		b = wire.Uints(wire.Bytes(b, name), s.Totals[name].Count, s.Totals[name].Bytes)
	}
	return s.notes.encode(b)
}

func decodeState(f *frame) state {
	s, r := newState(), wire.Reader{Rest: f.payload}
	s.Position = f.position
	for n := r.Uint(); n > 0 && !r.Bad; n-- {
		s.epochs = append(s.epochs, Epoch{r.Uint(), r.Uint(), r.Uint()})
	}
	for n := r.Uint(); n > 0 && !r.Bad; n-- {
		name := r.Text()
		s.Totals[name] = Tally{r.Uint(), r.Uint()}
	}
	s.setNotes(decodeNotes(r.Rest))
	return s
}

// encode appends each key and its value.
func (n Notes) encode(dst []byte) []byte {
	for key, value := range n {
		dst = wire.Bytes(wire.Bytes(dst, key), value)
	}
	return dst
}

func decodeNotes(b []byte) Notes {
	notes := Notes{}
	for r := (wire.Reader{Rest: b}); r.More(); {
		key := r.Text()
		notes[key] = r.Bytes()
	}
	return notes
}
