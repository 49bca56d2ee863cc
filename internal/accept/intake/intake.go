// Package intake validates and stores new messages, from any source, and returns once they are
// synced. It runs on its callers' goroutines, never on the event loop, and knows no HTTP.
//
// Invariants:
//   - A batch is stored whole or not at all, in one commit with its source's checkpoint.
//   - Messages are routed under the table that is in force when they are committed.
//   - A full destination refuses only the requests that hold one of its topics.
package intake

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/group"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// A Refusal is the error for input that no wait would make acceptable. So is storage.ErrTooLarge.
// After any other error, the source should try again.
type Refusal struct{ Err error }

func (r *Refusal) Error() string { return r.Err.Error() }
func (r *Refusal) Unwrap() error { return r.Err }

// ErrNoInvites is the error for a message to a site while nobody can tell whether there is one.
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

	newOrigins atomic.Uint64
	waiting    atomic.Int32 // batches from the link that wait for room
	stopping   atomic.Bool  // no batch waits any more

	routes    atomic.Pointer[Routes]
	rerouting iolock.RWMutex // read-held from the last look at the routes until the commit is over
}

// Routes say where messages go, and how much each destination may hold.
type Routes struct {
	Table  routing.Table
	Limits []*Limit
}

// An Identity is what a node tells the relays that send to it.
type Identity struct {
	Name, ID string    // the node's, and its data directory's
	Born     time.Time // when that directory was made
	Group    uint64    // as in envelope.Ack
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

// Node returns the name by which an exported dead letter finds its way back here.
func (in *Intake) Node() string { return in.node }

// Table returns the routing table in force.
func (in *Intake) Table() routing.Table { return in.routes.Load().Table }

// WithTable keeps the table from changing while store routes records by it.
func (in *Intake) WithTable(store func(routing.Table) error) error {
	in.rerouting.RLock()
	defer in.rerouting.RUnlock()
	return store(in.Table())
}

// Reroute puts routes in force if check, which runs while no message is being stored, allows it.
func (in *Intake) Reroute(routes Routes, check func() error) error {
	in.rerouting.Lock()
	defer in.rerouting.Unlock()
	err := check()
	if err == nil {
		in.routes.Store(&routes)
	}
	return err
}

// Exclusively runs change while no message is being stored. Those on their way are then routed again.
func (in *Intake) Exclusively(change func() error) error {
	in.rerouting.Lock()
	defer in.rerouting.Unlock()
	err := change()
	if err == nil {
		in.routes.Store(new(*in.routes.Load()))
	}
	return err
}

// Routes reports whether any destination takes a topic.
func (in *Intake) Routes(topic string) bool { return in.Table().Takes(topic) }

// A single is one message of a group, and what came of it.
type single struct {
	*envelope.Envelope
	err error
}

// Accept stores one message. Concurrent calls share a block as well as an fsync.
func (in *Intake) Accept(e *envelope.Envelope) error {
	if len(e.Data) >= envelope.BlockBytes/8 { // worth its own core, and its own refusal
		b := in.Begin()
		b.Add([]envelope.Envelope{*e})
		return b.Commit()
	}
	routes := in.routes.Load()
	for _, limit := range routes.Limits {
		if routes.Table.Find(limit.Destination).Takes(e.Topic) {
			if err := limit.admit(routing.Tally(e).Bytes); err != nil {
				return err
			}
		}
	}
	s := &single{Envelope: e}
	if err := in.singles.Do(s); err != nil {
		return err
	}
	return s.err
}

// acceptTogether stores a group. If that finds no room, it tries each topic alone.
func (in *Intake) acceptTogether(group []*single) error {
	in.rerouting.RLock()
	defer in.rerouting.RUnlock()
	err := in.storeSingles(group)
	if errors.Is(err, storage.ErrTooLarge) && len(group) > 1 { // that is the group's fault, and no one message's
		for i, s := range group {
			s.err = in.storeSingles(group[i : i+1])
		}
		return nil
	}
	if !errors.Is(err, storage.ErrFull) ||
		!slices.ContainsFunc(group, func(s *single) bool { return s.Topic != group[0].Topic }) {
		return err
	}
	topics := map[string][]*single{}
	for _, s := range group {
		topics[s.Topic] = append(topics[s.Topic], s)
	}
	for _, some := range topics {
		err := in.storeSingles(some)
		for _, s := range some {
			s.err = err
		}
	}
	return nil
}

// storeSingles stores a group in one commit. The caller holds in.rerouting.
func (in *Intake) storeSingles(group []*single) error {
	envelopes := make([]envelope.Envelope, len(group))
	for i, s := range group {
		envelopes[i] = *s.Envelope
	}
	b := in.Begin()
	defer b.arena.Free()
	b.Add(envelopes)
	return in.dir.Admit(journal.Commit{Entries: b.entries})
}

// FromSite reports whether a producer's message counts as a site's.
func (in *Intake) FromSite(e *envelope.Envelope) bool {
	return in.Begin().senderOf(e).Kind == routing.Site
}
