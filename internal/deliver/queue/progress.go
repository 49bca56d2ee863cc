package queue

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/positions"
)

// A Cursor is a place in the journal, with running sums over one queue's records before that place.
type Cursor struct {
	journal.Place
	Routed   uint64        // how many records there are; it may be too low after a hole or a rewind
	Delayed  journal.Tally // the new records that had a delay
	Own      journal.Tally // if the queue has a shared route: the records on its own route, by whole entries
	SkipHash uint64        // a hash of the skipped positions, whose records were never sent
}

// Progress is what a queue keeps across restarts, in the notes of the journal of messages.
type Progress struct {
	Cursor     Cursor
	Finished   journal.Tally  // the records that a receiver took, and the duplicates that were passed
	Delivered  uint64         // how many records were delivered straight from the queue
	Duplicates uint64         // copies that waited in the queue on another node's claim, and proved to be duplicates
	Attempts   map[uint64]int // the failed calls of each record that is still queued, by its position
	ReopenedTo uint64         // while reopened records are queued: where the cursor was before it went back
	Miscounted bool           // Finished may count records that damage has taken from the journal's totals
}

// Furthest returns the furthest position that the cursor has reached.
func (p *Progress) Furthest() uint64 { return max(p.Cursor.Position, p.ReopenedTo) }

// savedAttempts is how many records keep their count of attempts across a restart. The most tried ones do.
const savedAttempts = 32

func doneSet(j *journal.Journal, queue string) positions.Set {
	return positions.Set{Journal: j, Prefix: notekey.Done + queue + "/"}
}

// ReopenedSet returns the noted positions of a queue's reopened records, given the journal of messages.
func ReopenedSet(j *journal.Journal, queue string) positions.Set {
	return positions.Set{Journal: j, Prefix: notekey.Reopened + queue + "/"}
}

// encode writes these uvarints. A later format may add to the end.
//
//	position, routed, delayed (count, bytes), skip hash, finished (count, bytes), delivered, duplicates
//	the number of tried records, and for each: its distance from the cursor, and its attempts
//	reopened to, own (count, bytes), miscounted
//
// Zeros at the end of the last line are left out.
func (p *Progress) encode() []byte {
	c := &p.Cursor
	b := wire.Uints(nil, c.Position, c.Routed, c.Delayed.Count, c.Delayed.Bytes, c.SkipHash)
	b = wire.Uints(b, p.Finished.Count, p.Finished.Bytes, p.Delivered, p.Duplicates)

	tried := slices.SortedFunc(maps.Keys(p.Attempts), func(a, b uint64) int {
		return cmp.Or(p.Attempts[b]-p.Attempts[a], cmp.Compare(a, b))
	})
	tried = tried[:min(len(tried), savedAttempts)]
	b = wire.Uints(b, uint64(len(tried)))
	for _, position := range tried {
		b = wire.Uints(b, position-c.Position, uint64(p.Attempts[position]))
	}

	var miscounted uint64
	if p.Miscounted {
		miscounted = 1
	}
	rare := wire.Uints(nil, p.ReopenedTo, c.Own.Count, c.Own.Bytes, miscounted)
	return append(b, bytes.TrimRight(rare, "\x00")...)
}

func decodeProgress(note []byte) (p Progress) {
	r := wire.Reader{Rest: note}
	p.Cursor.Position = r.Uint()
	p.Cursor.Routed = r.Uint()
	p.Cursor.Delayed = readTally(&r)
	p.Cursor.SkipHash = r.Uint()
	p.Finished = readTally(&r)
	p.Delivered = r.Uint()
	p.Duplicates = r.Uint()

	p.Attempts = map[uint64]int{}
	for n := r.Uint(); n > 0 && !r.Bad; n-- {
		position := p.Cursor.Position + r.Uint()
		p.Attempts[position] = int(r.Uint())
	}

	p.ReopenedTo = r.Uint()
	p.Cursor.Own = readTally(&r)
	p.Miscounted = r.Uint() == 1
	return p
}

func readTally(r *wire.Reader) journal.Tally { return journal.Tally{Count: r.Uint(), Bytes: r.Uint()} }

// Note puts in notes what makes p a queue's progress, with some records finished after its cursor.
func (p *Progress) Note(notes journal.Notes, j *journal.Journal, queue string, done []uint64) {
	notes[notekey.Cursor+queue] = p.encode()
	doneSet(j, queue).Add(notes, done)
}
