// Package inbox is the HTTP API through which programs fetch messages and answer for them.
//
// A fetch gives each message a lease. An ack ends the message, a nack ends the lease, and an extend
// moves the lease's end. Package lease keeps the leases; this package has no state.
package inbox

import (
	"context"
	"time"

	"github.com/relay/relay/envelope"
)

// A Node has inboxes. An error that wraps api.ErrNotFound gets a 404, and any other a 503.
type Node interface {
	// Fetch leases some messages, or none if its wait passes first.
	Fetch(ctx context.Context, destination string, f Fetch) ([]Message, error)
	// Answer returns how many of the leases the answer changed, once that is synced.
	Answer(ctx context.Context, destination string, a Answer) (int, error)
}

// A Fetch asks for messages.
type Fetch struct {
	Max         int
	Wait, Lease time.Duration
}

// A Message is one that was fetched. Its envelope must not be changed.
type Message struct {
	*envelope.Envelope
	Lease   Lease
	Attempt int
}

// A Verb is what an answer says of its messages.
type Verb uint8

// The verbs.
const (
	Ack     Verb = iota // they are done
	Nack                // they failed
	Untried             // they were not tried, so their leases count as no attempt
	Extend              // they need more time
)

// An Answer is what a worker says of some leases.
type Answer struct {
	Verb   Verb
	Leases []Lease

	Lease time.Duration  // with Extend: from now
	Delay *time.Duration // with Nack: in place of the retry policy's
	Dead  bool           // with Nack: make dead letters
	Error string         // with Nack
}
