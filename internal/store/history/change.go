package history

import (
	"iter"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// A Change is what an operator did to one message at one destination, such as a replay or a discard.
//
// An entry of the history holds either attempts or changes. An entry of changes has a third number in its Meta, which
// is 1. Each of its envelopes has this in place of the message's payload:
//
//	home plus one, payload size, time (Unix ms), queue, action, caller
type Change struct {
	api.Change
	Message *envelope.Envelope // has no payload when it is read from the history
	Queue   string             // the name of a destination, or DESTINATION:SITE
	Home    routing.Location   // where the message's record was first stored
	Bytes   int                // the size of the payload
}

// AddChange adds a change. A Batch must not get both attempts and changes.
func (b *Batch) AddChange(c *Change) {
	b.changes = true
	b.data = wire.Uints(b.data[:0], uint64(c.Home), uint64(c.Bytes), uint64(c.Time.UnixMilli()))
	b.data = wire.Bytes(b.data, c.Queue)
	b.data = wire.Bytes(b.data, c.Action)
	b.data = wire.Bytes(b.data, c.By)
	b.add(c.Message, c.Home.Position())
}

// HasChanges reports whether an entry holds changes, and not attempts.
func HasChanges(e *journal.Entry) bool {
	r := wire.Reader{Rest: e.Meta}
	r.Uint()
	r.Uint()
	return r.More()
}

// Changes yields the changes in an entry for which HasChanges is true. A change and its strings are valid only until
// the unpacker is next used.
func Changes(e *journal.Entry, unpacker *envelope.Unpacker) (iter.Seq[*Change], error) {
	envelopes, err := unpacker.Unpack(e.Body)
	return func(yield func(*Change) bool) {
		for i := range envelopes {
			if !yield(decodeChange(&envelopes[i])) {
				return
			}
		}
	}, err
}

func decodeChange(e *envelope.Envelope) *Change {
	r := wire.Reader{Rest: e.Data}
	c := &Change{Message: e, Home: routing.Location(r.Uint()), Bytes: int(r.Uint())}
	c.Time = time.UnixMilli(int64(r.Uint())).UTC()
	c.Queue = r.Text()
	c.Action = r.Text()
	c.By = r.Text()
	e.Data = nil
	return c
}
