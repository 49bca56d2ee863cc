// Package source takes messages from a place that keeps its own copy of them, such as an outbox table in Postgres.
//
// A Source is the adapter for one kind of place. A Runner reads a Source's items, stores them as messages, and deletes
// each item once its message is settled. So the relay that reads a source can lose its disk, and lose no message.
package source

import (
	"context"
	"errors"
	"math"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/tickets"
)

// ErrStandby is the error from Source.Lock while another relay has the lock.
var ErrStandby = errors.New("another relay is reading this source")

// A Source holds items, and several relays may share it. Package sourcetest checks the rules that are given here.
//
// One goroutine calls Lock, and then List and Read. After an error from any of the three, that goroutine calls Unlock,
// and starts again with Lock. A second goroutine calls Delete, at any time. No call may outlast its context.
type Source interface {
	// Lock makes this relay the source's only reader. It returns ErrStandby if another relay is the reader. Once the
	// lock is lost, the next List or Read must fail.
	Lock(ctx context.Context) error

	// Unlock gives the lock up, if this relay has it.
	Unlock()

	// List returns the first items that match q, as they all were at one moment. It does not wait for an item that the
	// application is changing.
	List(ctx context.Context, q Query) (Listing, error)

	// Read returns the items with the given Seq numbers, which are in rising order. It leaves out an item that is gone.
	// It may stop early, after at least one item, when the payloads have reached about maxBytes. done is how many of
	// the numbers it has dealt with, and is at least 1.
	//
	// Read fails if the source's numbering has been restarted since Lock. New items then have numbers that the caller
	// no longer searches, and it could take them out of order.
	Read(ctx context.Context, seqs []int64, maxBytes int) (items []Item, done int, err error)

	// Delete deletes each of the items that is still the same as when it was read. It ignores an item that is gone or
	// has changed. It does not wait for an item that the application is changing, but returns that item in busy. Delete
	// works without the lock.
	Delete(ctx context.Context, refs []Ref) (busy []Ref, err error)

	// Warning says why the relay may not see every item, or is empty. Any goroutine may call it, and it must not block.
	Warning() string

	// Close frees everything. No other call is under way, and none follows.
	Close()
}

// A Ref names one version of one item: its place in the source's order (Seq), and a hash of its content (Sum).
type Ref = tickets.Ref

// A Range is the Seq numbers from First to Last, both included.
type Range struct{ First, Last int64 }

// Everything is the range of all Seq numbers.
var Everything = Range{math.MinInt64, math.MaxInt64}

// A Query selects items for Source.List.
type Query struct {
	// Ranges are in rising order, and do not overlap. There may be thousands. The cost of a query must not depend on
	// the items outside its ranges, or after its limit.
	Ranges []Range
	Limit  int  // the most items to return
	Sums   bool // whether the caller needs each Head's Sum, which may be costly
}

// A Listing is the answer to a Query.
type Listing struct {
	Heads []Head // in rising order of Seq

	// OldestWriter and NextWriter tell when no more items can appear late. The source numbers its writers, such as
	// transactions, in the order in which they begin. NextWriter is above the number of every writer that had begun at
	// the moment of the listing. Every writer below OldestWriter had ended by then.
	OldestWriter, NextWriter uint64
}

// A Head is what a Runner needs to know of an item before it reads the item.
type Head struct {
	Ref
	Topic string // as the source has it, so it may not be valid
}

// An Item is one message, as a source holds it.
type Item struct {
	Ref

	// Message is valid, except that the Runner sets its Origin and Time. Every relay that reads the item gives Message
	// the same ID. If the item has a Fault, Message keeps the whole payload, and every field that is valid.
	Message envelope.Envelope

	// Fault is set if the item cannot be carried. Its message then becomes a dead letter.
	Fault *Fault

	// Oversized is set if the payload is larger than envelope.MaxData. Not even a dead letter could hold all of it, so
	// Message is empty. The item stays at the source, and status names it.
	Oversized bool
}

// A Fault says why an item cannot be carried.
type Fault struct {
	Reason string // the dead letter's reason: api.Refused or api.TooLarge
	Cause  string // a sentence for the operator, which names the item
}
