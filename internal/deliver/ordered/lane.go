package ordered

import (
	"maps"
	"math/rand/v2"
	"sync"

	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
)

// A Lane names one data directory's sequence of batches for one destination, and remembers what each
// receiver has acknowledged of that sequence.
//
// A Lane is safe for concurrent use. It calls nothing while it holds its mutex. Only a Sender changes it.
type Lane struct {
	destination string

	mu      sync.Mutex
	id      uint64
	acked   map[string]Span // what each receiver has acknowledged, by the receiver's id
	changed bool            // set if the lane has changed since it was last encoded for the journal
	stored  bool            // set if this destination's lane has been saved in the journal
}

// A Span is the range of positions that one receiver has acknowledged.
type Span struct{ First, Last uint64 }

// maxReceivers bounds the receivers that a lane remembers.
const maxReceivers = 64

// LoadLane returns a destination's lane from the journal's notes (its key-value store). If no lane is stored there, it
// returns a new lane.
func LoadLane(j *journal.Journal, destination string) *Lane {
	return DecodeLane(destination, j.Note(notekey.Lane+destination))
}

// DecodeLane decodes a lane from its stored form. If note is empty, it returns a new lane.
func DecodeLane(destination string, note []byte) *Lane {
	r := wire.Reader{Rest: note}
	l := &Lane{destination: destination, id: r.Uint(), acked: map[string]Span{}}
	if l.id == 0 {
		l.renew()
		return l
	}
	l.stored = true
	for n := r.Uint(); n > 0 && !r.Bad; n-- {
		receiver := r.Text()
		l.acked[receiver] = Span{r.Uint(), r.Uint()}
	}
	return l
}

// EncodeLane returns a lane's stored form: the id, the number of receivers, and for each receiver its name and its
// Span's First and Last. A later format may add fields at the end.
func EncodeLane(id uint64, acked map[string]Span) []byte {
	b := wire.Uints(nil, id, uint64(len(acked)))
	for receiver, s := range acked {
		b = wire.Uints(wire.Bytes(b, receiver), s.First, s.Last)
	}
	return b
}

// ID returns the lane's id, which is never zero.
func (l *Lane) ID() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.id
}

// Acked returns a copy of what each receiver has acknowledged.
func (l *Lane) Acked() map[string]Span {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.acked)
}

// Changed reports whether the lane has changes that have not been encoded for the journal yet. A new lane counts as
// changed.
func (l *Lane) Changed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.changed
}

// Stored reports whether a lane has been saved for this destination: either the lane was loaded from the journal, or
// the Note method has encoded it for the journal since.
func (l *Lane) Stored() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stored
}

// Note adds the encoded lane to notes, if the lane has changed. The caller must then commit notes to the journal.
func (l *Lane) Note(notes journal.Notes) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.changed {
		return
	}
	notes[notekey.Lane+l.destination] = EncodeLane(l.id, l.acked)
	l.changed = false
	l.stored = true
}

// Reaches reports whether any receiver has acknowledged a record at or after a position.
func (l *Lane) Reaches(position uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.acked {
		if s.Last > position {
			return true
		}
	}
	return false
}

// renew gives the lane a new id, which no receiver knows, and forgets all acknowledgements.
func (l *Lane) renew() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.id = rand.Uint64() | 1
	l.acked = map[string]Span{}
	l.changed = true
}

// acknowledged records that a receiver has the lane's records from one position up to another.
func (l *Lane) acknowledged(receiver string, from, to uint64) {
	if receiver == "" {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	s, known := l.acked[receiver]
	if !known {
		s.First = from
		l.makeRoom()
	}
	l.acked[receiver] = Span{s.First, to}
	l.changed = true
}

// rewind records that a receiver has the lane's records only up to a position.
func (l *Lane) rewind(receiver string, to uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.acked[receiver] = Span{l.acked[receiver].First, to}
	l.changed = true
}

// latest returns the receiver that has acknowledged the highest position, or "" if there is none.
func (l *Lane) latest() (receiver string, span Span) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, s := range l.acked {
		if receiver == "" || s.Last > span.Last {
			receiver = id
			span = s
		}
	}
	return receiver, span
}

// rename moves the range of acknowledged positions from a receiver's old id to its new id.
func (l *Lane) rename(from, to string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.acked[to] = l.acked[from]
	delete(l.acked, from)
	l.changed = true
}

// makeRoom forgets the receiver that is furthest behind, if the lane already remembers as many receivers as it may.
func (l *Lane) makeRoom() {
	if len(l.acked) < maxReceivers {
		return
	}
	var oldest string
	for receiver, s := range l.acked {
		if oldest == "" || s.Last < l.acked[oldest].Last {
			oldest = receiver
		}
	}
	delete(l.acked, oldest)
}
