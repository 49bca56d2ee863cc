// Package history keeps webhook attempts in a journal of their own, for operators to look up.
// Nothing depends on it, so it is written without an fsync and is dropped when room is short.
//
// An entry's body is an envelope.Block. Each envelope has a message's id, topic, origin, key and
// time, and in place of its payload:
//
//	home, payload size, attempt number, time (Unix ms), status, destination, reply, error, exact (1)
//
// An entry's meta is the lowest and the highest home among its attempts. Entries of
// format 1 have no exact field and no highest home, and their home may be later than
// the record's true position.
package history

import (
	"iter"
	"math"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// An Attempt is one call about one message. It delivered the message if it has no error.
type Attempt struct {
	api.Attempt
	Message     *envelope.Envelope // has no payload when it is read from the history
	Destination string
	Home        uint64 // the position at which the message's record was first stored
	Exact       bool   // if false, Home may be later than the true position
	Bytes       int    // the size of the payload
	Number      int
}

// maxError limits the bytes of an attempt's error, so that every attempt fits in a
// block.
const maxError = 16 << 10

// A Batch is attempts that have not been written yet. Its zero value is empty.
type Batch struct {
	parts []*part
	data  []byte
}

// A part is the attempts of one entry.
type part struct {
	envelope.Builder
	tags            []byte
	lowest, highest uint64 // the range of the attempts' homes
}

// Empty reports whether b holds no attempt.
func (b *Batch) Empty() bool { return len(b.parts) == 0 }

// Add adds an attempt.
func (b *Batch) Add(a *Attempt) {
	m := a.Message
	text := a.Error[:min(len(a.Error), maxError)]
	millis := uint64(a.Time.UnixMilli())
	b.data = wire.Uints(b.data[:0], a.Home, uint64(a.Bytes), uint64(a.Number), millis, uint64(a.Status))
	b.data = wire.Bytes(b.data, a.Destination)
	b.data = wire.Bytes(b.data, a.Reply)
	b.data = wire.Bytes(b.data, text)
	if a.Exact {
		b.data = append(b.data, 1)
	}

	e := envelope.Envelope{ID: m.ID, Topic: m.Topic, Origin: m.Origin, Key: m.Key, Time: m.Time, Data: b.data}
	if b.Empty() || !b.parts[len(b.parts)-1].Add(&e) {
		next := &part{lowest: a.Home}
		if !b.Empty() {
			next.GrowLike(&b.parts[len(b.parts)-1].Builder)
		}
		if !next.Add(&e) {
			return // not reached: replies and errors are cut short enough to fit a block
		}
		b.parts = append(b.parts, next)
	}

	p := b.parts[len(b.parts)-1]
	p.tags = routing.Tag(m.ID).Append(p.tags)
	p.lowest = min(p.lowest, a.Home)
	p.highest = max(p.highest, a.Home)
}

// Commit returns the commit that writes b.
func (b *Batch) Commit() journal.Commit {
	c := journal.Commit{Lazy: true}
	for _, p := range b.parts {
		block := p.Block()
		meta := wire.Uints(nil, p.lowest, p.highest)
		c.Entries = append(c.Entries, journal.Entry{Count: block.Count(), Body: block, Meta: meta, Tags: p.tags})
	}
	return c
}

// Homes returns bounds on the homes of an entry's attempts.
func Homes(e *journal.Entry) (lowest, highest uint64) {
	r := wire.Reader{Rest: e.Meta}
	lowest = r.Uint()
	highest = math.MaxUint64
	if r.More() {
		highest = r.Uint()
	}
	return lowest, highest
}

// Attempts yields each attempt of an entry for whose message keep is true, with its
// index in the entry. An attempt and its strings are valid until the unpacker is next
// used.
func Attempts(
	e *journal.Entry,
	unpacker *envelope.Unpacker,
	keep func(*envelope.Envelope) bool,
) (iter.Seq2[int, *Attempt], error) {
	envelopes, err := unpacker.Unpack(e.Body)
	return func(yield func(int, *Attempt) bool) {
		for i := range envelopes {
			if keep(&envelopes[i]) && !yield(i, decode(&envelopes[i])) {
				return
			}
		}
	}, err
}

func decode(e *envelope.Envelope) *Attempt {
	r := wire.Reader{Rest: e.Data}
	a := &Attempt{Message: e, Home: r.Uint(), Bytes: int(r.Uint()), Number: int(r.Uint())}
	a.Time = time.UnixMilli(int64(r.Uint())).UTC()
	a.Status = int(r.Uint())
	a.Destination = r.Text()
	a.Reply = r.Text()
	a.Error = r.Text()
	e.Data = nil
	a.Exact = r.More()
	return a
}
