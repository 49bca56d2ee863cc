// Package sink is the contract between delivery and whatever takes its messages, and the
// implementations of that contract.
//
// A [Batcher] takes one batch at a time, in order, and answers as a relay would: with its mark on
// the batch's lane, and whether it took the batch. An empty batch only asks for the mark. One that
// keeps a mark answers only with a mark whose messages it has stored, so it gets each message
// exactly once. A [Caller] takes single messages, concurrently, and at least once.
//
// No error or reply holds a secret.
package sink

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/transport"
)

// A Sink is where a destination's messages go. It is a [Batcher] or a [Caller], unless it is Fetched or is [Sites].
type Sink interface {
	Traits() Traits
	// Check returns why a send would fail now, or nil. It is polled after a failure, several at a
	// time, if the sink is Remote.
	Check(context.Context) error
	// Close releases the sink. It does not wait for a send, and lets a Call that is under way finish.
	Close() error
}

// A Batcher takes batches in order. An error may be a [*Rejection] or a *transport.SendError. It keeps
// nothing of a batch that it has taken, not even a string.
type Batcher interface {
	Sink
	Send(context.Context, *envelope.Batch) (envelope.Ack, error)
}

// A Forwarder is a Batcher that is another relay. What it acknowledges is kept until a receipt
// settles it. See transport.Sender for its methods.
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
	Kind string // its name in status, which nothing else may depend on

	// Forwards is set for another relay. It takes blocks and not records, gets heartbeats, and
	// applies dedupe and delays itself.
	Forwards bool
	// Remote is set if it is across a network: sends time out, Check is polled, and batches start
	// small and grow while they cross quickly.
	Remote bool
	// KeepsMark is set if it stores a mark with each batch, so that a repeated batch adds nothing.
	KeepsMark bool
	// MayLose is set if it can lose what it has acknowledged. It is asked for its mark while idle.
	MayLose bool
	// AddressPrefix begins the ids that relay 0.2 gave a receiver of this kind, which it made from the address.
	// A lane may still have one.
	AddressPrefix string
	// Fetched is set if nothing is sent to it: programs fetch its messages, under leases.
	Fetched bool

	// The most in one batch. A single message may be larger.
	BatchBytes, BatchCount int
}

// A Rejection is a Batcher's error for a record that it will never take. Nothing of the batch was
// stored. The record becomes a dead letter, and the others are sent again.
type Rejection struct {
	Index  int    // in the batch's Records
	Reason string // the dead letter's, such as api.TooLarge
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
	Failed            // this message was not taken, and others may be
	Down              // the destination takes nothing just now
)

// A Reply is the result of one call.
type Reply struct {
	Outcome    Outcome
	Status     int    // zero if there was no answer
	Body       string // its first KiB, with our secrets blanked
	RetryAfter time.Duration
	Err        error    // nil only when delivered
	Content    *Content // nil unless there was an answer, and the webhook has ContentBytes
}

// Content is all of an answer, unaltered, for a webhook that keeps its replies.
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
