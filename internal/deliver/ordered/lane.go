package ordered

import (
	"math/rand/v2"

	"github.com/relay/relay/internal/base/wire"
)

// A Lane names one data directory's sequence of batches for one destination, and remembers what each
// receiver has acknowledged of it.
type Lane struct {
	ID    uint64
	Acked map[string]Span // by receiver
}

// A Span is the positions that one receiver has acknowledged.
type Span struct{ First, Last uint64 }

// maxReceivers bounds the receivers that a lane remembers.
const maxReceivers = 64

// LaneNote returns the key of a destination's lane in the journal's notes.
func LaneNote(destination string) string { return "lane/" + destination }

// NewLane returns a lane that no receiver has heard of.
func NewLane() Lane { return Lane{ID: rand.Uint64() | 1, Acked: map[string]Span{}} }

// Encode writes the id, the number of receivers, and for each: its name, first and last. A later
// format may add to the end.
func (l *Lane) Encode() []byte {
	b := wire.Uints(nil, l.ID, uint64(len(l.Acked)))
	for receiver, s := range l.Acked {
		b = wire.Uints(wire.Bytes(b, receiver), s.First, s.Last)
	}
	return b
}

// DecodeLane returns a new lane for a missing note.
func DecodeLane(note []byte) Lane {
	r := wire.Reader{Rest: note}
	l := Lane{ID: r.Uint(), Acked: map[string]Span{}}
	if l.ID == 0 {
		return NewLane()
	}
	for n := r.Uint(); n > 0 && !r.Bad; n-- {
		receiver := r.Text()
		l.Acked[receiver] = Span{r.Uint(), r.Uint()}
	}
	return l
}

// acknowledged notes that a receiver holds the lane from one position to another.
func (l *Lane) acknowledged(receiver string, from, to uint64) {
	if receiver == "" {
		return
	}
	s, known := l.Acked[receiver]
	if !known {
		s.First = from
		l.makeRoom()
	}
	l.Acked[receiver] = Span{s.First, to}
}

func (l *Lane) makeRoom() {
	var oldest string
	for receiver, s := range l.Acked {
		if oldest == "" || s.Last < l.Acked[oldest].Last {
			oldest = receiver
		}
	}
	if len(l.Acked) >= maxReceivers {
		delete(l.Acked, oldest)
	}
}

// Reaches reports whether any receiver has acknowledged a record at or after a position.
func (l *Lane) Reaches(position uint64) bool {
	for _, s := range l.Acked {
		if s.Last > position {
			return true
		}
	}
	return false
}
