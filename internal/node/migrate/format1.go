package migrate

import (
	"slices"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// format1Progress is the key prefix of the note (a key-value record in the journal) that stores a destination's
// progress in format 1. The key is this prefix and the destination's name. The value is these uvarints:
//
//	lane, paused, position, passed (count, bytes), skipped (count, bytes), delivered, skip hash,
//	delivered while parked, duplicates while parked,
//	number of receivers, and for each: its id (a string), first, last
//	through
//	to the end of the note, for each open record: its position less the previous open position, and its attempts
//
// A webhook finishes records out of order. It had finished every record from "position" to just before "through",
// except those that are listed as open. For example, with position 10, through 14 and the open records 10 and 12, the
// records 11 and 13 were finished.
const format1Progress = "progress/"

const (
	// format1Counters is the key of the note in which format 1 counts the parked messages. The value is the same as
	// under notekey.ParkedCounters, except that each destination has only format1CounterFields numbers.
	format1Counters      = "parked/ledger"
	format1CounterFields = 11
)

// ParkedLog converts the counts of parked messages from format 1 to the current format. The counts are a note in j, the
// journal of parked messages. Call ParkedLog before the parked store opens j.
func ParkedLog(j *journal.Journal) {
	old := j.Note(format1Counters)
	if old == nil {
		return
	}
	notes := journal.Notes{format1Counters: nil}
	// Convert the old note only if there is no note in the new format. If both notes exist, damage to the journal has
	// brought back the deleted old note, and the new note is correct.
	if len(j.Note(notekey.ParkedCounters)) == 0 {
		notes[notekey.ParkedCounters] = convertCounters(old)
	}
	j.SetNotes(notes)
}

// convertCounters converts format 1's counts of parked messages to the current format. The current format has two more
// numbers for each destination: the bytes of its dead letters, and the next time at which a message that waits for an
// earlier message of its key may go. Both numbers are zero until the parked store has rebuilt its index.
func convertCounters(old []byte) []byte {
	r := wire.Reader{Rest: old}
	tick := r.Uint()
	wallTime := r.Uint()
	note := wire.Uints(nil, tick, wallTime)
	for r.More() {
		note = wire.Bytes(note, r.Text())
		for range format1CounterFields {
			note = wire.Uints(note, r.Uint())
		}
		note = wire.Uints(note, 0, 0)
	}
	return note
}

// fromFormat1 converts the notes (key-value records in the journal) that a data directory has in format 1. It writes
// nothing itself, but adds the changes to the map notes: each new note, and a nil value for each old note to delete.
func fromFormat1(dir *storage.Dir, notes journal.Notes) error {
	for name, note := range dir.Messages.Notes(format1Progress) {
		if err := convertProgress(dir, name, note, notes); err != nil {
			return err
		}
		notes[format1Progress+name] = nil
	}
	return nil
}

func convertProgress(dir *storage.Dir, name string, note []byte, notes journal.Notes) error {
	r := wire.Reader{Rest: note}
	lane := r.Uint()
	state := driver.State{Paused: r.Uint() == 1}
	p := queue.Progress{Cursor: queue.Cursor{Place: journal.Place{Position: r.Uint()}}, Attempts: map[uint64]int{}}

	passed := journal.Tally{Count: r.Uint(), Bytes: r.Uint()}
	skipped := journal.Tally{Count: r.Uint(), Bytes: r.Uint()}
	p.Cursor.Routed = passed.Count
	p.Finished = passed.Minus(skipped)
	p.Delivered = r.Uint()
	p.Cursor.SkipHash = r.Uint()
	p.Delivered += r.Uint()
	p.Duplicates = r.Uint()

	acked := map[string]ordered.Span{}
	for n := r.Uint(); n > 0 && !r.Bad; n-- {
		receiver := r.Text()
		acked[receiver] = ordered.Span{First: r.Uint(), Last: r.Uint()}
	}

	through := r.Uint()
	var open []uint64
	for position := uint64(0); r.More(); {
		position += r.Uint()
		if attempts := int(r.Uint()); attempts > 0 && position >= p.Cursor.Position {
			p.Attempts[position] = attempts
		}
		open = append(open, position)
	}

	done, err := finishAhead(dir, name, &p, through, open)
	p.Note(notes, dir.Messages, name, done)
	notes[notekey.Lane+name] = ordered.EncodeLane(lane, acked)
	notes[notekey.Destination+name] = state.Encode()
	return err
}

// finishAhead finds the records that a webhook had delivered out of order, beyond the queue's cursor (its read
// position). It returns their positions, and adds them to the counts in p. A record of the destination counts as
// delivered if its position is below the argument "through", unless the record is listed in the argument "open", was
// skipped, or is a duplicate.
func finishAhead(
	dir *storage.Dir,
	name string,
	p *queue.Progress,
	through uint64,
	open []uint64,
) (done []uint64, err error) {
	skipped := queue.SkippedSet(dir.ParkedLog, name).Reader()
	verdicts := deduper.New(nil, "", dir.Messages, dir.Receipts).Verdicts(name)
	var unpacker envelope.Unpacker

	for e, err := range dir.Messages.Scan(p.Cursor.Place, through) {
		if err != nil {
			return nil, err
		}
		route := e.Route(name)
		if route == nil || route.Tally.Count == 0 {
			continue
		}
		envelopes, err := unpacker.Unpack(e.Body)
		if err != nil {
			return nil, err
		}
		for i := range envelopes {
			position := e.Place.Position + uint64(i)
			if position < p.Cursor.Position || position >= through || !route.Has(i) {
				continue
			}
			_, isOpen := slices.BinarySearch(open, position)
			if !isOpen && !skipped.Has(position) && verdicts.Of(position) != dedupe.Duplicate {
				done = append(done, position)
				p.Finished = p.Finished.Plus(routing.Tally(&envelopes[i]))
				p.Delivered++
			}
		}
	}
	return done, nil
}
