// Package inbox is the HTTP API through which programs fetch messages, and then report the result for each message.
//
// A fetch gives each message a lease. An ack says that the message is done. A nack says that the message failed, and
// ends its lease. An extend changes the time at which the lease ends. Package lease keeps the leases; this package has
// no state.
package inbox

import (
	"context"
	"time"

	"github.com/relay/relay/envelope"
)

// A Node is the relay whose inboxes the handler serves. If a method's error wraps api.ErrNotFound, the client gets a
// 404. For any other error the client gets a 503.
type Node interface {
	// Fetch leases up to f.Max messages and returns them. It returns no messages if none is ready within f.Wait.
	Fetch(ctx context.Context, destination string, f Fetch) ([]Message, error)
	// Answer applies a worker's answer to its leases. It returns how many leases changed, once the changes are on disk.
	Answer(ctx context.Context, destination string, a Answer) (int, error)
}

// A Fetch is a worker's request for up to Max messages. Wait is how long to wait for a message, and Lease is the length
// of each message's lease.
type Fetch struct {
	Max         int
	Wait, Lease time.Duration
}

// A Message is a message that a worker has fetched, with its lease. Its envelope must not be changed.
type Message struct {
	*envelope.Envelope
	Lease   Lease
	Attempt int
}

// A Verb is the kind of a worker's answer: it says what happened to the leased messages.
type Verb uint8

// These are the answers that a worker can give about the messages that it has fetched.
const (
	Ack     Verb = iota // the worker has finished the messages
	Nack                // the worker tried the messages, and failed
	Untried             // the worker did not try the messages, so the fetch does not count as an attempt
	Extend              // the worker needs more time for the messages
)

// An Answer is a worker's report on some messages that it has fetched. The messages are named by their leases.
type Answer struct {
	Verb   Verb
	Leases []Lease

	Lease time.Duration  // only for the verb Extend: the new length of the leases, counted from now
	Delay *time.Duration // only for the verb Nack: if set, the wait before the retry, instead of the usual wait
	Dead  bool           // only for the verb Nack: if set, the messages become dead letters
	Error string         // only for the verb Nack: the worker's text about why the messages failed
}
