// Package history keeps webhook attempts in a journal of their own, for operators to look up.
// Nothing depends on it, so it is written without an fsync and gives way when room is short.
//
// An entry's body is an envelope.Block. Each envelope has a message's id, topic, origin, key and
// time, and in place of its payload:
//
//	position, payload size, attempt number, time (Unix ms), status, destination, reply, error
//
// An entry's meta is the lowest position among its attempts.
package history

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/wire"
)

// An Attempt is one call about one message. It delivered the message if it has no error.
type Attempt struct {
	api.Attempt
	Message     *envelope.Envelope // without its payload, once it has been stored
	Destination string
	Position    uint64 // in the journal of messages, at or before the record that shows its delivery
	Bytes       int    // of the payload
	Number      int
	Place       uint64 // set by Scan: its position in the history
}

// A Batch is attempts that have not been written yet. Its zero value is empty.
type Batch struct {
	envelopes []envelope.Envelope
	positions []uint64
	data      []byte
}

// Empty reports whether b holds no attempt.
func (b *Batch) Empty() bool { return len(b.envelopes) == 0 }

// Add adds an attempt.
func (b *Batch) Add(a *Attempt) {
	m, start := a.Message, len(b.data)
	b.data = wire.Uints(b.data, a.Position, uint64(a.Bytes), uint64(a.Number), uint64(a.Time.UnixMilli()), uint64(a.Status))
	b.data = wire.Bytes(wire.Bytes(wire.Bytes(b.data, a.Destination), a.Reply), a.Error)
	b.envelopes = append(b.envelopes, envelope.Envelope{ID: m.ID, Topic: m.Topic, Origin: m.Origin, Key: m.Key, Time: m.Time, Data: b.data[start:]})
	b.positions = append(b.positions, a.Position)
}

// Write appends b to j.
func (b *Batch) Write(j *journal.Journal) error {
	var entries []journal.Entry
	for done := 0; done < len(b.envelopes); {
		block, n := envelope.Pack(b.envelopes[done:])
		entries = append(entries, journal.Entry{Count: n, Body: block, Meta: wire.Uints(nil, slices.Min(b.positions[done:done+n]))})
		done += n
	}
	return j.Append(journal.Commit{Entries: entries, Lazy: true})
}

// Scan yields, oldest first, the attempts from a place on whose Position is below a limit and whose
// message keep picks. An attempt and its strings are valid until the next.
func Scan(ctx context.Context, j *journal.Journal, from, below uint64, keep func(*envelope.Envelope) bool) iter.Seq2[*Attempt, error] {
	return func(yield func(*Attempt, error) bool) {
		var unpacker envelope.Unpacker
		for e, err := range j.Scan(journal.Place{Position: from}, j.Head().Position) {
			var envelopes []envelope.Envelope
			if err = cmp.Or(err, ctx.Err()); err == nil && (&wire.Reader{Rest: e.Meta}).Uint() < below {
				envelopes, err = unpacker.Unpack(e.Body)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			for i := range envelopes {
				if place := e.Place.Position + uint64(i); place >= from && keep(&envelopes[i]) {
					if a := decode(&envelopes[i], place); a.Position < below && !yield(a, nil) {
						return
					}
				}
			}
		}
	}
}

func decode(e *envelope.Envelope, place uint64) *Attempt {
	r := wire.Reader{Rest: e.Data}
	a := &Attempt{Message: e, Place: place, Position: r.Uint(), Bytes: int(r.Uint()), Number: int(r.Uint())}
	a.Time, a.Status = time.UnixMilli(int64(r.Uint())).UTC(), int(r.Uint())
	a.Destination, a.Reply, a.Error, e.Data = r.Text(), r.Text(), r.Text(), nil
	return a
}
