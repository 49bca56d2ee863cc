// Package sink is the contract between delivery and the places that take its messages. Each kind of sink is a package
// beneath this one.
//
// A [Batcher] takes one batch at a time, in order, and answers as a relay would. The answer says whether the sink took
// the batch, and gives the sink's mark: how far the sink has come on the batch's lane. An empty batch only asks for the
// mark. A sink that keeps a mark answers only with a mark whose messages it has stored, so it gets each message exactly
// once.
//
// A [Caller] takes single messages, concurrently, and gets each message at least once.
//
// No error or reply of a sink contains a secret.
package sink

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/transport"
)

// A Sink is where a destination's messages go. Every sink is a [Batcher] or a [Caller], with two exceptions: an inbox
// (see Traits.Fetched), and the sink that stands for all the sites of a destination.
type Sink interface {
	Traits() Traits
	// Check returns why a send would fail now, or nil. If the sink has Traits.Remote, delivery calls Check repeatedly
	// after a failed send. Several checks may run at the same time.
	Check(context.Context) error
	// Close frees the sink's resources. It does not wait for a send, and it lets a Call that is under way finish.
	Close() error
}

// A Batcher takes batches in order. The error of Send may be a [*Rejection] or a *transport.SendError. A Batcher keeps
// no reference to a batch that it has taken, not even to one of the batch's strings.
type Batcher interface {
	Sink
	Send(context.Context, *envelope.Batch) (envelope.Ack, error)
}

// A Forwarder is a Batcher that is another relay. The sender keeps the messages that a Forwarder has acknowledged until
// a receipt settles them. The methods are documented at transport.Sender.
type Forwarder interface {
	Batcher
	Start(ctx context.Context, b *envelope.Batch, done func(envelope.Ack, error))
	Streams() bool
	Listen(transport.Listener)

	Addresses() []string
	Ask(ctx context.Context, address string, fresh bool, b *envelope.Batch) (envelope.Ack, error)
	Prefers() bool
	CheckEarlier(context.Context) error

	Metered() bool
	HasUnmetered() bool
	BarMetered(bool)
}

// A Historian is a Batcher that delivers a batch in calls, which operators can look up in a message's history.
type Historian interface {
	Batcher
	// Calls returns the calls that the latest Send made.
	Calls() []Call
}

// A Call is one request of a Historian, for some consecutive records of a batch.
type Call struct {
	First, Count int // the index of the first record, and the number of records
	Attempt      int
	Time         time.Time
	Reply
}

// A Caller is a sink that takes one message in each call, and many calls at the same time. Call is told the number of
// the attempt, which starts at 1.
type Caller interface {
	Sink
	Call(ctx context.Context, e *envelope.Envelope, attempt int) Reply
}

// Traits describe how a kind of sink behaves. The delivery code knows nothing else about the kind. A sink's traits
// never change.
type Traits struct {
	Kind string // the name that the status output shows, such as "file"; no other code may depend on it

	// Forwards is set if the sink is another relay. Its batches hold encoded messages (Batch.Blocks) instead of decoded
	// messages (Batch.Records). Such a sink also gets empty batches as heartbeats, and applies dedupe and delays
	// itself.
	Forwards bool
	// Remote is set if the sink is across a network. Delivery then gives sends a timeout, and calls Check repeatedly
	// after a failure. It also starts with small batches, and enlarges them as long as the sends are fast.
	Remote bool
	// KeepsMark is set if the sink stores a mark with each batch, so that a repeated batch adds nothing.
	KeepsMark bool
	// MayLose is set if the sink can lose messages that it has acknowledged. To notice such a loss, the sender asks the
	// sink for its mark even when there is nothing to send.
	MayLose bool
	// AddressPrefix is the prefix, such as "redis-", of the ids that relay 0.2 gave to sinks of this kind. That version
	// made a sink's id from the sink's address, and a stored lane may still have such an id.
	AddressPrefix string
	// Fetched is set if relay sends nothing to the sink. Programs fetch its messages, under leases.
	Fetched bool

	// KeepsHistory is set if the sink is a Historian.
	KeepsHistory bool

	// FixedBatches is set if a remote sink sizes its requests itself. Its batches then always have the full size.
	FixedBatches bool
	// BatchBytes and BatchCount limit the bytes and the messages in one batch. A batch of a single message may exceed
	// BatchBytes.
	BatchBytes, BatchCount int
}

// A Rejection is a Batcher's error for a record that the sink will never take. The record becomes a dead letter, and
// the other records are sent again. The sink has stored nothing of the batch, or else it passes over what it has.
type Rejection struct {
	Index  int    // the record's index in the batch's Records
	Reason string // the dead letter's reason, such as api.TooLarge
	Err    error
	Reply  string // the start of a webhook's answer; may be empty
}

func (r *Rejection) Error() string { return r.Err.Error() }
func (r *Rejection) Unwrap() error { return r.Err }

// An Outcome says what became of a call, and whose fault a failure is.
type Outcome int

// A call to a sink has one of these outcomes.
const (
	Delivered Outcome = iota + 1
	Refused           // the sink will never take this message, so it becomes a dead letter
	Failed            // the sink did not take this message, but may take other messages
	Down              // the destination cannot take any message at the moment
)

// A Reply is the result of one call.
type Reply struct {
	Outcome    Outcome
	Status     int    // the HTTP status; zero if there was no answer
	Body       string // the first KiB of the answer's body, with stars in place of relay's secrets
	RetryAfter time.Duration
	Err        error    // nil only if the message was delivered
	Content    *Content // nil unless there was an answer and the webhook's options set ContentBytes
}

// Content is a webhook's whole answer, unchanged. Only a webhook that keeps its replies returns it.
type Content struct {
	Type, Location string
	Data           []byte
	Truncated      bool // set if Data is incomplete: the body was over the size limit, or reading it failed
}

// ReceiverID returns the id by which a sender recognizes a Postgres table or a Redis stream. The server's address is
// not part of the id, so a replica of the server has the same id.
func ReceiverID(kind, database, name string) string {
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %q", database, name))
	return fmt.Sprintf("%s-%x", kind, digest[:12])
}
