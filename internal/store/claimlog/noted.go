package claimlog

import (
	"bytes"
	"iter"
	"maps"
	"slices"
	"strconv"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/store/journal"
)

const (
	// notePrefix and a record's position, in hex, are the key of its note.
	notePrefix = "claim/at/"
	// mostNoted bounds the bytes of the noted records: those of about 250 lone messages.
	mostNoted = 12 << 10
)

// Noted is a Log whose newest records are notes in the journal of messages, so that light traffic's
// claims cost no sync of their own. Once those add up, one commit moves them to the Log.
//
// A note reaches the disk ahead of that journal's next commit. So a power cut that loses a claim also
// takes dedupe's cursor back to before its record, which is then claimed again.
type Noted struct {
	*Log
	messages *journal.Journal
	most     int

	noted [][]byte // the records from the Log's end on
	bytes int
}

// NewNoted returns the log in claims, with its newest records in messages. The caller closes both.
func NewNoted(claims, messages *journal.Journal) *Noted {
	l := &Noted{Log: New(claims), messages: messages, most: int(min(mostNoted, messages.SegmentBytes()/32))}
	found := map[uint64][]byte{}
	notes := journal.Notes{}
	for name, data := range messages.Notes(notePrefix) {
		notes[notePrefix+name] = nil
		if position, err := strconv.ParseUint(
			name,
			16,
			64,
		); err == nil &&
			position >= l.Log.End() { // any other was moved
			found[position] = data
		}
	}
	for _, position := range slices.Sorted(maps.Keys(found)) { // damage may have left gaps
		l.note(notes, found[position])
	}
	messages.SetNotes(notes)
	return l
}

func noteKey(position uint64) string { return notePrefix + strconv.FormatUint(position, 16) }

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

// move syncs the noted records and any more in the Log, and deletes the notes.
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
			if position := l.Log.End() + uint64(
				i,
			); position >= from &&
				!yield(dedupe.Record{Position: position, Data: data}, nil) {
				return
			}
		}
	}
}

// Trim frees what it can of the records before a position.
func (l *Noted) Trim(before uint64) error {
	if before > l.Log.End() {
		if err := l.move(); err != nil {
			return err
		}
	}
	return l.Log.Trim(before)
}
