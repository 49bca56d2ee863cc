// Package intake validates and stores new messages from any source, and returns once they are synced. It runs on
// its callers' goroutines, never on the event loop, and knows nothing of HTTP.
//
// Invariants:
//   - A batch is stored whole or not at all, in one commit with its source's checkpoint.
//   - Messages are routed under the table that is in force when they are committed.
//   - A full destination refuses only the requests that have a message for that destination.
package intake

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/group"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// A Refusal is the error for input that will never be accepted, however long the source waits. storage.ErrTooLarge is
// final too. After any other error, the source should try again.
type Refusal struct{ Err error }

func (r *Refusal) Error() string { return r.Err.Error() }
func (r *Refusal) Unwrap() error { return r.Err }

// ErrNoInvites is the error for a message to a site while the invites cannot be read, so that the node cannot know
// whether the site exists.
var ErrNoInvites = errors.New("the invites cannot be read")

// An Intake writes to one data directory. It is safe for concurrent use.
type Intake struct {
	dir     *storage.Dir
	self    Identity
	hooks   Hooks
	hop     uint64
	node    string
	singles *group.Queue[*single]
	lanes   laneLocks

	newOrigins atomic.Uint64 // how many new origins have been heard since the start
	waiting    atomic.Int32  // how many batches from the link are waiting for room
	stopping   atomic.Bool   // the node is stopping, so no batch may wait for room

	routes atomic.Pointer[Routes]

	// rerouting keeps the routes from changing during a commit. A commit read-locks it before its last look at the
	// routes, and unlocks it when the messages are stored.
	rerouting iolock.RWMutex
}

// An Identity is what a node tells the relays that send to it.
type Identity struct {
	Name, ID string    // the node's name, and the id of its data directory
	Born     time.Time // when the data directory was made
	Group    uint64    // identifies the node's dedupe group; see envelope.Ack
}

// Hooks are how Receive calls the parts of the node that come after the intake.
type Hooks struct {
	// Abandon tells dedupe that the data directory with this id has been replaced.
	Abandon func(id string)
	// FindSite makes the queues of a site that has just been invited. It may be nil.
	FindSite func(name string) error
	// Preview shows dedupe a block that a sink takes, so that dedupe need not unpack the block again. It may be nil.
	Preview func(envelope.Block, []envelope.Envelope)
}

// New returns the intake of a node. Call Reroute before anything else.
func New(dir *storage.Dir, self Identity, hooks Hooks) *Intake {
	in := &Intake{dir: dir, self: self, hooks: hooks, node: self.Name + "/" + self.ID}
	in.hop = xxhash.Sum64String(in.node) | 1
	in.singles = group.New(in.acceptTogether)
	in.routes.Store(&Routes{})
	return in
}

// Node returns the name that this node writes on an exported dead letter. When the letter is sent back, the node
// recognises it by that name.
func (in *Intake) Node() string { return in.node }

// FromSite reports whether a message from a producer counts as coming from a site.
func (in *Intake) FromSite(e *envelope.Envelope) bool {
	return in.Begin().senderOf(e).Kind == routing.Site
}

// Hop returns the number that stands for this node in a message's list of the relays that it has left.
func (in *Intake) Hop() uint64 { return in.hop }
