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
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/group"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/connect/invite"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// A Refusal is the error for input that will never be accepted, so the sender should not try again. The same is true of
// storage.ErrTooLarge. After any other error, the sender should try again.
type Refusal struct{ Err error }

func (r *Refusal) Error() string { return r.Err.Error() }
func (r *Refusal) Unwrap() error { return r.Err }

// ErrNoInvites is the error for a message to a site while the node cannot read its invites. Without the invites, the
// node cannot know whether the site exists.
var ErrNoInvites = errors.New("the invites cannot be read")

// An Intake stores new messages in one data directory. It is safe for concurrent use.
type Intake struct {
	dir     *storage.Dir
	self    Identity
	hooks   Hooks
	hop     uint64
	node    string
	singles *group.Queue[*single]
	lanes   laneLocks
	waits   linkWaits

	newOrigins atomic.Uint64 // how many previously unknown senders have sent a batch since the node started
	answers    atomic.Uint64 // how many answers this node's links have got to their batches
	waiting    atomic.Int32  // how many batches from other relays are waiting for storage room
	stopping   atomic.Bool   // set when the node is stopping; no batch may wait for room after that

	noting sync.Mutex // held while the stored list of replaced data directories is read and then changed

	routes atomic.Pointer[Routes]

	// rerouting keeps the routes from changing during a commit. A commit locks it for reading before checking the
	// routes for the last time, and unlocks it when the messages are stored.
	rerouting iolock.RWMutex
}

// An Identity is the facts about this node that it reports to the relays that send to it.
type Identity struct {
	Name, ID string    // the node's name, and the id of its data directory
	Born     time.Time // when the data directory was made
	Group    uint64    // identifies the node's dedupe group; see envelope.Ack
}

// Hooks are the functions through which Receive calls other parts of the node, such as dedupe.
type Hooks struct {
	// Abandon tells dedupe that the data directory with this id has been replaced.
	Abandon func(id string)
	// FindSite creates the named site's queues, if the site has just been invited and has none yet. FindSite may be
	// nil.
	FindSite func(name string) error
	// Permit returns what an invited name may send. Permit may be nil.
	Permit func(name string) invite.Permit
	// Preview gives dedupe a packed block of messages for a sink, together with the unpacked messages. Dedupe then need
	// not unpack the block again. Preview may be nil.
	Preview func(envelope.Block, []envelope.Envelope)
}

// New returns the intake of a node. Call Reroute to give the intake its routes before you call any other method.
func New(dir *storage.Dir, self Identity, hooks Hooks) *Intake {
	in := &Intake{dir: dir, self: self, hooks: hooks, node: self.Name + "/" + self.ID}
	in.hop = xxhash.Sum64String(in.node) | 1
	in.singles = group.New(in.acceptTogether)
	in.waits.by = map[string]linkWait{}
	in.routes.Store(&Routes{})
	in.abandon(in.recentlyReplaced())
	return in
}

// Node returns the name that this node writes on an exported dead letter. When an operator sends the dead letter in
// again, the name shows that it came from this node.
func (in *Intake) Node() string { return in.node }

// FromSite reports whether a message from a producer counts as coming from a site.
func (in *Intake) FromSite(e *envelope.Envelope) bool {
	return in.Begin().senderOf(e).Kind == routing.Site
}

// Hop returns the number that identifies this node in a message's trail, which lists the relays that have forwarded the
// message.
func (in *Intake) Hop() uint64 { return in.hop }
