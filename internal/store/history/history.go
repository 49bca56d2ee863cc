// Package history keeps what has happened to messages, for operators to look up: each Attempt to call a webhook, and
// each Change by an operator. Nothing depends on this journal, so attempts are written without an fsync, and the
// journal is dropped when disk space is short.
//
// The body of an entry of attempts is an envelope.Block. Each envelope has a message's id, topic, origin, key and
// time, and in place of its payload:
//
//	home, payload size, attempt number, time (Unix ms), status, destination, reply, error, exact (1)
//
// The home is the position at which the message's record was first stored. An entry's Meta is the lowest and the
// highest home among its attempts. Entries of the older format 1 have no exact field and no highest home, and their
// home may be later than the record's true position.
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

// An Attempt is one call to a webhook to deliver one message. If Error is empty, the call delivered the message.
type Attempt struct {
	api.Attempt
	Message     *envelope.Envelope // has no payload when it is read from the history
	Destination string
	Home        uint64 // the position at which the message's record was first stored
	Exact       bool   // if false, Home may be later than the true position
	Bytes       int    // the size of the payload
	Number      int
}

// maxError limits the bytes of an attempt's error text, so that every attempt fits in one envelope.Block.
const maxError = 16 << 10

// A Batch collects attempts, or changes, that have not been written to the history yet. Its zero value is empty.
type Batch struct {
	parts   []*part
	data    []byte
	changes bool // set if the batch holds changes, and not attempts
}

// A part collects the webhook attempts that will be stored in one entry of the history's journal.
type part struct {
	envelope.Builder
	tags            []byte
	lowest, highest uint64 // the range of the positions at which the attempts' messages were first stored
}

// Empty reports whether the batch holds no webhook attempt and no change by an operator.
func (b *Batch) Empty() bool { return len(b.parts) == 0 }

// Add adds a webhook attempt to the batch.
func (b *Batch) Add(a *Attempt) {
	text := a.Error[:min(len(a.Error), maxError)]
	millis := uint64(a.Time.UnixMilli())
	b.data = wire.Uints(b.data[:0], a.Home, uint64(a.Bytes), uint64(a.Number), millis, uint64(a.Status))
	b.data = wire.Bytes(b.data, a.Destination)
	b.data = wire.Bytes(b.data, a.Reply)
	b.data = wire.Bytes(b.data, text)
	if a.Exact {
		b.data = append(b.data, 1)
	}
	b.add(a.Message, a.Home)
}

// add adds a message, with b.data in place of its payload.
func (b *Batch) add(m *envelope.Envelope, home uint64) {
	e := envelope.Envelope{ID: m.ID, Topic: m.Topic, Origin: m.Origin, Key: m.Key, Time: m.Time, Data: b.data}
	if b.Empty() || !b.parts[len(b.parts)-1].Add(&e) {
		next := &part{lowest: home}
		if !b.Empty() {
			next.GrowLike(&b.parts[len(b.parts)-1].Builder)
		}
		if !next.Add(&e) {
			// This cannot happen: replies and errors are truncated, so one attempt always fits in an empty block.
			return
		}
		b.parts = append(b.parts, next)
	}

	p := b.parts[len(b.parts)-1]
	p.tags = routing.Tag(m.ID).Append(p.tags)
	p.lowest = min(p.lowest, home)
	p.highest = max(p.highest, home)
}

// Commit returns the journal commit that stores the batch's webhook attempts, without a sync.
func (b *Batch) Commit() journal.Commit {
	c := journal.Commit{Lazy: true}
	for _, p := range b.parts {
		block := p.Block()
		meta := wire.Uints(nil, p.lowest, p.highest)
		if b.changes {
			meta = wire.Uints(meta, 1)
		}
		c.Entries = append(c.Entries, journal.Entry{Count: block.Count(), Body: block, Meta: meta, Tags: p.tags})
	}
	return c
}

// Homes returns a lower and an upper bound on Attempt.Home (the position where the message was first stored) for the
// attempts in an entry.
func Homes(e *journal.Entry) (lowest, highest uint64) {
	r := wire.Reader{Rest: e.Meta}
	lowest = r.Uint()
	highest = math.MaxUint64
	if r.More() {
		highest = r.Uint()
	}
	return lowest, highest
}

// Attempts yields the attempts in an entry, each with its index in the entry. It skips an attempt if keep returns false
// for the attempt's message. An attempt and its strings are valid only until the unpacker is next used.
func Attempts(
	e *journal.Entry,
	unpacker *envelope.Unpacker,
	keep func(*envelope.Envelope) bool,
) (iter.Seq2[int, *Attempt], error) {
	if HasChanges(e) {
		return func(func(int, *Attempt) bool) {}, nil
	}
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
