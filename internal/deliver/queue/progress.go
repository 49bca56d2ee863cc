package queue

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
)

// A Cursor is a place in the journal, with running sums over one destination's records before it.
type Cursor struct {
	journal.Place
	Routed    uint64        // how many they are, or fewer after a hole or a rewind
	Delayed   journal.Tally // those that were new and had a delay
	Addressed journal.Tally // of a site's: those that were not broadcasts, or fewer inside an entry
	SkipHash  uint64        // of the skipped positions, which were never sent
}

// Progress is what a queue keeps across restarts, in the notes of the journal of messages.
type Progress struct {
	Cursor     Cursor
	Finished   journal.Tally  // records that were delivered or forwarded from the queue, or passed as duplicates
	Delivered  uint64         // from the queue, or by a receipt's word
	Duplicates uint64         // copies that were found to be so while they waited on a claim, and that the parked store does not count
	Attempts   map[uint64]int // failed calls, by the position of a record that is still queued
	SentTo     uint64         // while a resend is under way: where the cursor was before it
	DroppedTo  uint64         // the forwarded records before it were dropped for room
	Superseded uint64         // forwarded records that a newer one of their key has ended
	Miscounted bool           // Finished may count records that damage has taken from the journal's totals
	Unsettled  uint64         // of a site's: a digest of the forwarded positions, which shows whether damage has taken their notes
}

// reach returns how far the cursor has ever come.
func (p *Progress) reach() uint64 { return max(p.Cursor.Position, p.SentTo) }

const (
	progressPrefix = "queue/"
	donePrefix     = "done/"

	// savedAttempts bounds the records whose attempts outlast a restart: the most tried ones.
	savedAttempts = 32
)

func doneSet(j *journal.Journal, destination string) positions.Set {
	return positions.Set{Journal: j, Prefix: donePrefix + destination + "/"}
}

// encode writes these uvarints. A later format may add to the end.
//
//	position, routed, delayed (count, bytes), skip hash, finished (count, bytes), delivered, duplicates,
//	number of tried records, and for each: its distance from the cursor, and its attempts,
//	sent to, dropped to, superseded, addressed (count, bytes), miscounted, unsettled
//
// Among the last four, it leaves out the zeros at the end.
func (p *Progress) encode() []byte {
	c := &p.Cursor
	tried := slices.SortedFunc(
		maps.Keys(p.Attempts),
		func(a, b uint64) int { return cmp.Or(p.Attempts[b]-p.Attempts[a], cmp.Compare(a, b)) },
	)
	tried = tried[:min(len(tried), savedAttempts)]
	b := wire.Uints(nil, c.Position, c.Routed, c.Delayed.Count, c.Delayed.Bytes, c.SkipHash,
		p.Finished.Count, p.Finished.Bytes, p.Delivered, p.Duplicates, uint64(len(tried)))
	for _, position := range tried {
		b = wire.Uints(b, position-c.Position, uint64(p.Attempts[position]))
	}
	rare := []uint64{c.Addressed.Count, c.Addressed.Bytes, 0, p.Unsettled}
	if p.Miscounted {
		rare[2] = 1
	}
	return append(
		wire.Uints(b, p.SentTo, p.DroppedTo, p.Superseded),
		bytes.TrimRight(wire.Uints(nil, rare...), "\x00")...)
}

func decodeProgress(note []byte) Progress {
	r := wire.Reader{Rest: note}
	p := Progress{
		Cursor: Cursor{
			Place:    journal.Place{Position: r.Uint()},
			Routed:   r.Uint(),
			Delayed:  readTally(&r),
			SkipHash: r.Uint(),
		},
		Finished:   readTally(&r),
		Delivered:  r.Uint(),
		Duplicates: r.Uint(),
		Attempts:   map[uint64]int{},
	}
	for n := r.Uint(); n > 0 && !r.Bad; n-- {
		position := p.Cursor.Position + r.Uint()
		p.Attempts[position] = int(r.Uint())
	}
	p.SentTo = r.Uint()
	p.DroppedTo = r.Uint()
	p.Superseded = r.Uint()
	p.Cursor.Addressed = readTally(&r)
	p.Miscounted = r.Uint() == 1
	p.Unsettled = r.Uint()
	return p
}

func readTally(r *wire.Reader) journal.Tally { return journal.Tally{Count: r.Uint(), Bytes: r.Uint()} }

// Note puts in notes what makes p a destination's progress, with some records finished past its cursor.
func (p *Progress) Note(notes journal.Notes, j *journal.Journal, destination string, done []uint64) {
	notes[progressPrefix+destination] = p.encode()
	doneSet(j, destination).Add(notes, done)
}
