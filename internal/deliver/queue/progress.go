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

// A Cursor is a place in the journal, with running counts of one queue's records before that place.
type Cursor struct {
	journal.Place
	// Routed is how many of the queue's records lie before the cursor. It may be too low after the cursor has crossed
	// freed or damaged records, or has moved back.
	Routed  uint64
	Delayed journal.Tally // counts the records before the cursor that had a delay, except requeued records
	// Own counts the records before the cursor that are routed to this queue alone, such as messages addressed to one
	// site. It is updated only at the end of each journal entry, and only if the queue also reads a route that other
	// queues share.
	Own journal.Tally
	// SkipHash is a hash of the positions before the cursor whose records were parked or discarded, and so not sent. It
	// is part of the hash in each mark.
	SkipHash uint64
}

// Progress is the state that a queue keeps across restarts. It is saved in the notes (a small key-value map) of the
// journal of messages.
type Progress struct {
	Cursor    Cursor
	Finished  journal.Tally // counts the records that a receiver took, and the duplicates left out
	Delivered uint64        // how many records were delivered directly from the queue, and not while parked
	// Duplicates counts the records that waited in the queue because another node had claimed them, and then proved to
	// be duplicates.
	Duplicates uint64
	Attempts   map[uint64]int // by position: how many attempts to deliver each queued record have failed
	// ReopenedTo is where the cursor was before it moved back to send records again. It is zero once the cursor is
	// there again.
	ReopenedTo uint64
	// Miscounted is set after journal damage. The count of sent records may then include records that the journal's
	// totals no longer have.
	Miscounted bool
}

// Furthest returns the furthest position that the cursor has reached.
func (p *Progress) Furthest() uint64 { return max(p.Cursor.Position, p.ReopenedTo) }

// savedAttempts is how many records keep their count of attempts across a restart. The records with the most attempts
// are chosen.
const savedAttempts = 32

func doneSet(j *journal.Journal, queue string) positions.Set {
	return positions.Set{Journal: j, Prefix: notekey.Done + queue + "/"}
}

// ReopenedSet returns the saved positions of the records that are queued a second time, for a resend. j is the journal
// of messages.
func ReopenedSet(j *journal.Journal, queue string) positions.Set {
	return positions.Set{Journal: j, Prefix: notekey.Reopened + queue + "/"}
}

// encode returns the progress as the following uvarints. A later format may add more at the end.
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

// Note adds changes to notes that save a queue's cursor and counts. done has the positions after the cursor whose
// records are already sent, or are duplicates.
func (p *Progress) Note(notes journal.Notes, j *journal.Journal, queue string, done []uint64) {
	notes[notekey.Cursor+queue] = p.encode()
	doneSet(j, queue).Add(notes, done)
}
