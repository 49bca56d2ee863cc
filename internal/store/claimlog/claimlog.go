// Package claimlog keeps the claims of the embedded dedupe store (dedupe on the node's own disk) in a journal. Each
// record of claims is a separate journal entry, with its own checksum. So damage loses only the claims that it hit.
package claimlog

import (
	"iter"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/store/journal"
)

// Log stores dedupe's records of claims in a journal, so that the claims survive a restart. It implements dedupe.Log.
type Log struct{ journal *journal.Journal }

// New returns a log that is stored in j. Nothing else may write to j, and the caller
// closes it.
func New(j *journal.Journal) *Log { return &Log{j} }

// Append adds a record and syncs it.
func (l *Log) Append(data []byte) error { return l.append(data) }

func (l *Log) append(records ...[]byte) error {
	entries := make([]journal.Entry, len(records))
	for i, data := range records {
		entries[i] = journal.Entry{Count: 1, Body: data}
	}
	return l.journal.Append(journal.Commit{Entries: entries})
}

// End returns the position of the next record.
func (l *Log) End() uint64 { return l.journal.Head().Position }

// Records yields the records at or after a position.
func (l *Log) Records(from uint64) iter.Seq2[dedupe.Record, error] {
	return func(yield func(dedupe.Record, error) bool) {
		for entry, err := range l.journal.Scan(journal.Place{Position: from}, l.End()) {
			var record dedupe.Record
			if err == nil {
				record = dedupe.Record{Position: entry.Place.Position, Data: entry.Body}
			}
			if !yield(record, err) {
				return
			}
		}
	}
}

// Trim deletes the journal's segment files whose records all lie before a position.
func (l *Log) Trim(before uint64) error { return l.journal.Drop(before) }

// Shed deletes the oldest segment that has a record, to make room. It returns the
// position after that segment, and whether the segment is gone.
func (l *Log) Shed() (first uint64, ok bool) {
	for _, s := range l.journal.Segments() {
		if s.End > s.First {
			// Ignore an error from deleting the segment: the result says whether the segment is gone.
			_ = l.journal.Drop(s.End)
			return s.End, l.journal.First() >= s.End
		}
	}
	return 0, false
}
