package delivery

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/wire"
)

// A cursor is a place in the journal, with running sums over one destination's records before it.
type cursor struct {
	place     journal.Place
	passed    journal.Tally // all of them
	left      journal.Tally // those that left the line
	delivered uint64        // those that were delivered from it
	skew      uint64        // a hash of which ones left, and so were never sent on the lane
}

// A span is what one receiver has acknowledged on a lane.
type span struct{ first, last uint64 }

// maxReceivers bounds the receivers that a lane remembers.
const maxReceivers = 16

// ahead is what a webhook has finished past its cursor: all before through, but for open.
type ahead struct {
	through uint64
	open    []unfinished // in order
}

type unfinished struct {
	position uint64
	attempts int
}

// find returns the index in open at which a position is, or would be.
func (a ahead) find(position uint64) (int, bool) {
	return slices.BinarySearchFunc(a.open, position, func(u unfinished, p uint64) int { return cmp.Compare(u.position, p) })
}

func (a ahead) has(position uint64) bool {
	if position >= a.through {
		return false
	}
	_, open := a.find(position)
	return !open
}

func (a ahead) attempts(position uint64) int {
	if i, open := a.find(position); open {
		return a.open[i].attempts
	}
	return 0
}

// progress is what a destination keeps across restarts, as a note in the journal.
type progress struct {
	lane   uint64
	paused bool
	cursor cursor
	acked  map[string]span // by receiver
	ahead  ahead

	// Messages whose end came while they were parked.
	parkedDelivered, parkedDuplicates uint64
}

const progressPrefix = "progress/"

func newLane() uint64 { return rand.Uint64() | 1 }

// encode writes these uvarints:
//
//	lane, paused, position, passed (count, bytes), left (count, bytes), delivered, skew,
//	delivered while parked, duplicates while parked,
//	number of receivers, and for each: its id (a string), first, last
//	through, and to the end each open position less the one before it, and its attempts
func (p *progress) encode() []byte {
	c, paused := &p.cursor, uint64(0)
	if p.paused {
		paused = 1
	}
	b := wire.Uints(nil, p.lane, paused, c.place.Position, c.passed.Count, c.passed.Bytes, c.left.Count, c.left.Bytes,
		c.delivered, c.skew, p.parkedDelivered, p.parkedDuplicates, uint64(len(p.acked)))
	for receiver, s := range p.acked {
		b = wire.Uints(wire.Bytes(b, receiver), s.first, s.last)
	}
	b = wire.Uints(b, p.ahead.through)
	previous := uint64(0)
	for _, u := range p.ahead.open {
		b, previous = wire.Uints(b, u.position-previous, uint64(u.attempts)), u.position
	}
	return b
}

// decodeProgress returns, for a missing note, a new lane at the journal's start.
func decodeProgress(note []byte) progress {
	r := wire.Reader{Rest: note}
	p := progress{
		lane: r.Uint(), paused: r.Uint() == 1,
		cursor: cursor{
			place: journal.Place{Position: r.Uint()}, passed: readTally(&r), left: readTally(&r),
			delivered: r.Uint(), skew: r.Uint(),
		},
		parkedDelivered: r.Uint(), parkedDuplicates: r.Uint(), acked: map[string]span{},
	}
	for n := r.Uint(); n > 0 && !r.Bad; n-- {
		receiver := r.Text()
		p.acked[receiver] = span{r.Uint(), r.Uint()}
	}
	p.ahead.through = r.Uint()
	for position := uint64(0); r.More(); {
		position += r.Uint()
		p.ahead.open = append(p.ahead.open, unfinished{position, int(r.Uint())})
	}
	if p.lane == 0 {
		p.lane = newLane()
	}
	return p
}

func readTally(r *wire.Reader) journal.Tally { return journal.Tally{Count: r.Uint(), Bytes: r.Uint()} }
