// Package history keeps webhook attempts in a journal of their own, for operators to look up.
// Nothing depends on it, so it is written without an fsync and gives way when room is short.
//
// An entry's body is a run of attempts:
//
//	subject (8 bytes), time (Unix ms), status, reply, error
package history

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/wire"
)

// Kept is how many of a message's latest attempts Find returns.
const Kept = 100

// A Subject stands for one message at one destination.
type Subject uint64

// SubjectOf returns the subject of e's attempts at a destination.
func SubjectOf(destination string, e *envelope.Envelope) Subject {
	var name [256]byte
	return Subject(xxhash.Sum64(e.AppendName(wire.Bytes(name[:0], destination))))
}

// A Batch is attempts that have not been written yet. Its zero value is empty.
type Batch struct{ entries []journal.Entry }

// Empty reports whether b holds no attempt.
func (b *Batch) Empty() bool { return len(b.entries) == 0 }

// Add adds an attempt.
func (b *Batch) Add(subject Subject, a api.Attempt) {
	if b.Empty() || len(b.entries[len(b.entries)-1].Body) >= envelope.BlockBytes {
		b.entries = append(b.entries, journal.Entry{})
	}
	e := &b.entries[len(b.entries)-1]
	e.Body = binary.LittleEndian.AppendUint64(e.Body, uint64(subject))
	e.Body = wire.Bytes(wire.Bytes(wire.Uints(e.Body, uint64(a.Time.UnixMilli()), uint64(a.Status)), a.Reply), a.Error)
	e.Count++
}

// Write appends b to j.
func (b *Batch) Write(j *journal.Journal) error {
	return j.Append(journal.Commit{Entries: b.entries, Lazy: true})
}

// Find fills in the attempts, oldest first, of the subjects that are keys of found.
func Find(ctx context.Context, j *journal.Journal, found map[Subject][]api.Attempt) error {
	for e, err := range j.Scan(journal.Place{}, j.Head().Position) {
		if err != nil {
			return err
		}
		for r := (wire.Reader{Rest: e.Body}); len(r.Rest) > 8; {
			subject := Subject(binary.LittleEndian.Uint64(r.Rest))
			r.Rest = r.Rest[8:]
			at, status, reply, failure := r.Uint(), r.Uint(), r.Bytes(), r.Bytes()
			if list, wanted := found[subject]; wanted {
				a := api.Attempt{Time: time.UnixMilli(int64(at)).UTC(), Status: int(status), Reply: string(reply), Error: string(failure)}
				found[subject] = append(list[max(0, len(list)+1-Kept):], a)
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}
