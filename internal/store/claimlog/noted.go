package claimlog

import (
	"bytes"
	"iter"
	"maps"
	"slices"
	"strconv"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
)

const (
	// mostNoted limits the bytes of the records that Noted keeps in the notes (the small key-value map) of the journal
	// of messages. The limit is enough for the claims of about 250 messages that arrive one at a time.
	mostNoted = 12 << 10
)

// Noted is a Log that keeps its newest records in the notes (the small key-value map) of the journal of messages. So
// under light traffic, a claim needs no sync of its own. When these notes grow too large, one commit moves their
// records to the Log.
//
// A note reaches the disk no later than the next commit of the journal of messages. So if a power cut loses a claim,
// dedupe's saved position also goes back to before the message. The message is then claimed again.
type Noted struct {
	*Log
	messages *journal.Journal
	most     int

	noted [][]byte // the claims that are stored only in the journal's notes so far, oldest first
	bytes int
}

// NewNoted returns a log that is stored in the journal claims, and keeps its newest records in the notes of the journal
// messages. The caller closes both journals.
func NewNoted(claims, messages *journal.Journal) *Noted {
	l := &Noted{Log: New(claims), messages: messages, most: int(min(mostNoted, messages.SegmentBytes()/32))}
	found := map[uint64][]byte{}
	notes := journal.Notes{}
	for name, data := range messages.Notes(notekey.Claims) {
		notes[notekey.Claims+name] = nil
		// Skip claims that have already been moved from the notes to the journal of claims. Those lie before the end of
		// that journal.
		position, err := strconv.ParseUint(name, 16, 64)
		if err == nil && position >= l.Log.End() {
			found[position] = data
		}
	}
	// Damage may have left gaps between the positions of the claims that were kept in notes. So store the claims in the
	// notes again, at consecutive positions.
	for _, position := range slices.Sorted(maps.Keys(found)) {
		l.note(notes, found[position])
	}
	messages.SetNotes(notes)
	return l
}

// noteKey returns the key of a record's note, which ends in the record's position in hex.
func noteKey(position uint64) string { return notekey.Claims + strconv.FormatUint(position, 16) }

func (l *Noted) note(notes journal.Notes, data []byte) {
	notes[noteKey(l.End())] = data
	l.noted = append(l.noted, data)
	l.bytes += len(data)
}

// End returns the position of the next record.
func (l *Noted) End() uint64 { return l.Log.End() + uint64(len(l.noted)) }

// Append adds a record, which is stored by the time that the journal of messages is next synced.
func (l *Noted) Append(data []byte) error {
	if l.bytes+len(data) > l.most {
		return l.move(data)
	}
	notes := journal.Notes{}
	l.note(notes, bytes.Clone(data))
	l.messages.SetNotes(notes)
	return nil
}

// move empties the notes that hold the newest claims. It appends those claims, and then the extra ones in more, to the
// journal of claims in one synced commit. It then deletes the notes.
func (l *Noted) move(more ...[]byte) error {
	notes := journal.Notes{}
	for i := range l.noted {
		notes[noteKey(l.Log.End()+uint64(i))] = nil
	}
	if err := l.append(slices.Concat(l.noted, more)...); err != nil {
		return err
	}
	l.messages.SetNotes(notes)
	l.noted = nil
	l.bytes = 0
	return nil
}

// Records yields the records at or after a position.
func (l *Noted) Records(from uint64) iter.Seq2[dedupe.Record, error] {
	return func(yield func(dedupe.Record, error) bool) {
		for record, err := range l.Log.Records(from) {
			if !yield(record, err) || err != nil {
				return
			}
		}
		for i, data := range l.noted {
			position := l.Log.End() + uint64(i)
			if position >= from && !yield(dedupe.Record{Position: position, Data: data}, nil) {
				return
			}
		}
	}
}

// Trim frees the records before a position. Only whole segment files are deleted, so some of these records may stay.
func (l *Noted) Trim(before uint64) error {
	if before > l.Log.End() {
		if err := l.move(); err != nil {
			return err
		}
	}
	return l.Log.Trim(before)
}
