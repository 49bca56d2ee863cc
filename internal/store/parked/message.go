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
	Delayed   State = iota // its time has not come
	Contested              // another node has claimed it, and may yet deliver it
	Retrying               // its call failed, and it has a timer of its own
	Behind                 // an earlier message of its key is parked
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
	Keyed         bool // it holds a place, by Ref, in the queue of its destination, origin and key

	Wait   time.Duration // input: it is due after this long
	Waited time.Duration // input to Add: how long it had waited in the queue
	Due    time.Time     // when it is due; as an input to Add, it stands in for Wait
	Since  time.Time     // output: when it began to wait
	Died   Moment        // output: when it became a dead letter

	routing.Lineage // the caller's; scans follow the order of Home
}

// A Moment is a time on the store's own clock, which never goes backward.
type Moment uint64

// A Cursor is a place in the order of a scan. Its zero value is the start.
type Cursor struct{ Home, Ref uint64 }

// A Change is applied whole or not at all. A Ref that is gone is ignored.
type Change struct {
	Add []Message
	// Update replaces State, Reason, Error, Attempts, Keyed, Wait and Replay of each Ref. A replay has no expiry.
	Update []Message
	Remove []uint64
	Notes  journal.Notes // the caller's, committed with the rest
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
	Bytes     uint64 // of the payloads of all but dead letters
	DeadBytes uint64 // of the payloads of dead letters

	// When Ripe, and Ready for Retrying and for Behind, next have something: zero if never; may be
	// too early, never too late.
	NextRipe, NextRetry, NextFree time.Time
	Oldest                        time.Time // Since of the first of those that are neither dead nor delayed
}

// Waiting returns how many messages wait on a timer of their own, on their key or on a claim.
func (s *Summary) Waiting() uint64 { return s.Count[Retrying] + s.Count[Behind] + s.Count[Contested] }

// Pending returns how many messages are not dead letters.
func (s *Summary) Pending() uint64 { return s.Waiting() + s.Count[Delayed] }
