package parked

import (
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// State says why a message is out of the queue.
type State uint8

// The states of a parked message.
const (
	Delayed   State = iota // the message's delay has not ended
	Contested              // another node has claimed the message, and may yet deliver it
	Retrying               // the message's call failed, and it waits on its own timer
	Behind                 // an earlier message with the same key is parked
	Dead                   // a dead letter
	states
)

// A Message is a parked envelope, for one destination.
type Message struct {
	Ref         uint64 // set by the store: non-zero, rises in the order of Add, never reused
	Destination string
	envelope.Envelope

	State         State
	Reason, Error string
	Attempts      int
	Keyed         bool // the message has a place, by Ref, in the queue of its destination, origin and key

	Wait   time.Duration // input: how long from now until the message is due
	Waited time.Duration // input to Add: how long the message had already waited in the queue
	Due    time.Time     // when the message is due; if set as an input to Add, it replaces Wait
	Since  time.Time     // output: when the message began to wait
	Died   Moment        // output: when the message became a dead letter

	routing.Lineage // set by the caller; scans are in the order of Home
}

// A Moment is a time on the store's own clock, which never goes backward.
type Moment uint64

// A Cursor is a place in the order of a scan. Its zero value is the start.
type Cursor struct {
	Home routing.Location
	Ref  uint64
}

// A Change is applied whole or not at all. A Ref that is gone is ignored.
type Change struct {
	Add []Message
	// Update replaces State, Reason, Error, Attempts, Keyed, Wait and Replay of each Ref. A replay has no expiry.
	Update []Message
	Remove []uint64
	Notes  journal.Notes // the caller's own notes, written in the same commit
}

// Empty reports whether c changes no message.
func (c *Change) Empty() bool { return len(c.Add)+len(c.Update)+len(c.Remove) == 0 }

// A Key names a queue of messages within a destination.
type Key struct{ Origin, Key string }

// A Limit bounds a read by messages and by the bytes of their payloads. The first message is
// returned whatever its size, and zero sets no bound.
type Limit struct{ Count, Bytes int }

// A Summary describes the messages of one destination.
type Summary struct {
	Count     [states]uint64
	Bytes     uint64 // the payload bytes of the messages that are not dead letters
	DeadBytes uint64 // the payload bytes of the dead letters

	// NextRipe is when Ripe will next return a message. NextRetry and NextFree are
	// when Ready will, for Retrying and for Behind. Each may be too early, but never
	// too late. Zero means never.
	NextRipe, NextRetry, NextFree time.Time
	// when the oldest message that is neither dead nor delayed began to wait
	Oldest time.Time
}

// Waiting returns how many messages wait on a timer of their own, on their key or on a claim.
func (s *Summary) Waiting() uint64 { return s.Count[Retrying] + s.Count[Behind] + s.Count[Contested] }

// Pending returns how many messages are not dead letters.
func (s *Summary) Pending() uint64 { return s.Waiting() + s.Count[Delayed] }
