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
	// Check returns why a send would fail now, or nil. After a failure, delivery polls Check if the sink is Remote.
	// Several checks may run at the same time.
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
}

// A Caller takes one message in each call, and many calls at once. The first attempt is number 1.
type Caller interface {
	Sink
	Call(ctx context.Context, e *envelope.Envelope, attempt int) Reply
}

// Traits are all that delivery knows about a kind of sink. They never change.
type Traits struct {
	Kind string // the kind's name in status; no other code may depend on it

	// Forwards is set if the sink is another relay. Such a sink takes blocks and not records, gets heartbeats, and
	// applies dedupe and delays itself.
	Forwards bool
	// Remote is set if the sink is across a network. Sends then time out, Check is polled, and batches start small and
	// grow while they cross quickly.
	Remote bool
	// KeepsMark is set if the sink stores a mark with each batch, so that a repeated batch adds nothing.
	KeepsMark bool
	// MayLose is set if the sink can lose messages that it has acknowledged. The sender asks such a sink for its mark
	// while idle.
	MayLose bool
	// AddressPrefix is the start of the old ids of this kind of receiver. Relay 0.2 made a receiver's id from its
	// address, and a lane may still have such an id.
	AddressPrefix string
	// Fetched is set if relay sends nothing to the sink. Programs fetch its messages, under leases.
	Fetched bool

	// The most bytes and messages in one batch. A batch of a single message may have more bytes.
	BatchBytes, BatchCount int
}

// A Rejection is a Batcher's error for a record that the sink will never take. The sink has stored nothing of the
// batch. The record becomes a dead letter, and the other records are sent again.
type Rejection struct {
	Index  int    // the record's index in the batch's Records
	Reason string // the dead letter's reason, such as api.TooLarge
	Err    error
}

func (r *Rejection) Error() string { return r.Err.Error() }
func (r *Rejection) Unwrap() error { return r.Err }

// An Outcome says what became of a call, and whose fault a failure is.
type Outcome int

// The outcomes of a call.
const (
	Delivered Outcome = iota + 1
	Refused           // the message will never be taken
	Failed            // this message was not taken, but other messages may be
	Down              // the destination takes nothing just now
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
	Truncated      bool // the body was over the limit, or broke off
}

// ReceiverID returns the id of a table or a stream. The server's address is not part of the id, so a replica of the
// server has the same id.
func ReceiverID(kind, database, name string) string {
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %q", database, name))
	return fmt.Sprintf("%s-%x", kind, digest[:12])
}
