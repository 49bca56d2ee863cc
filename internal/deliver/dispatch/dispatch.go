// Package dispatch hands out one destination's messages one by one, each under a lease. Many leases may be active at
// once, but the messages of one key go in order. The package decides which message goes next, whether a failure is the
// fault of the message or of the destination, and what happens to a failed message. A Dispatcher does no I/O and reads
// no clock.
//
// A Dispatcher keeps some messages from the queue and from the parked store in memory. These are its "window". The
// caller fills the window, makes a webhook call for each lease or hands the lease to a worker, and stores the outcomes.
//
// Invariants:
//   - Only the first unfinished message of a key is ever leased. If that message is parked, the key's later messages
//     are parked behind it.
//   - The cursor stays at the oldest record that is neither delivered nor stored as parked or discarded.
//   - Retries get at most half of the slots (the leases allowed at once). While calls are slow, retries and the
//     messages that arrived before the latest slow call leave a quarter of the slots free, and the newest messages
//     go ahead.
//   - While every call fails, test calls ("trials") use messages that have not been tried, from the whole backlog.
//   - A message whose lease has run out is fetched alone from then on. A lease that runs out counts as an attempt only
//     if its message was fetched alone.
//   - Memory use depends on the messages in the window, and not on other messages that were read together with them.
package dispatch

import (
	"time"

	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/retry"
)

// Settings are what a dispatcher needs to know of its destination.
type Settings struct {
	Slots    int  // the most leases that may be active at once
	BlockKey bool // if set, a dead letter blocks the later messages of its key
	// Fetched is set for an inbox, whose workers fetch messages and choose the length of their leases. A failure or a
	// slow answer then never counts against the destination as a whole.
	Fetched bool
	Policy  retry.Policy
	Takes   func(topic string) bool
}

// Progress is a queue's stored record of what is done. A dispatcher updates it as messages finish or fail.
type Progress interface {
	Finish(record queue.Passed, delivered bool)
	Finished(position uint64) bool
	Failed(position uint64, attempts int)
	MoveTo(queue.Cursor)
}

// A Dispatcher holds the state of one destination's leases. Only one goroutine may use it.
type Dispatcher struct {
	settings Settings
	progress Progress

	window
	keys
	schedule
	health
	outcomes
	sampling sampling
	grants   grants
	sparse   sparseReads
}

// New returns a dispatcher that starts reading the queue at the cursor from.
func New(s Settings, p Progress, from queue.Cursor) *Dispatcher {
	d := &Dispatcher{settings: s, progress: p, window: newWindow(from), keys: newKeys()}
	d.allowed = s.Slots
	d.grants.byHome = map[routing.Location]*Message{}
	return d
}

// Configure changes the settings. Active leases stay valid.
func (d *Dispatcher) Configure(s Settings) {
	if d.allowed == d.settings.Slots || d.allowed > s.Slots {
		d.allowed = s.Slots
	}
	d.settings = s
}

// A Message is one message that a dispatcher holds in memory (in its window). Only that dispatcher changes it.
type Message struct {
	// Content is the message itself. Its Ref is zero unless the message came from the parked store. The dispatcher may
	// replace Content with a copy at any time. So give another goroutine a pointer to the envelope, and never the
	// Message.
	Content *parked.Message

	shared      *sharedRead // the memory, shared with other messages, that Content points into; nil for a copy
	sharedIndex int         // this message's index in shared.users

	source   source
	state    messageState
	at       queue.Cursor // the cursor just before this message's record, if the message came from the queue
	next     *Message     // the next of the records in memory that the queue's cursor must not pass yet
	previous *Message
	open     bool // set while the message is an unfinished record that the queue's cursor must not pass

	class    class     // the category, such as retries, whose share of the leases this message uses
	suspect  bool      // set if the lease is expected to be slow; such leases have a lower limit
	trial    bool      // set if the message was leased as a test, while the destination was failing
	number   uint64    // the serial number of this message's latest lease
	began    time.Time // when this message's latest lease began
	failure  error     // the error of this message's latest failed call since it was loaded into memory
	failedAt uint64    // the serial number of the dispatcher's newest lease when this message last failed

	grant    grant
	alone    bool     // set once a lease of this message has run out; the message is then fetched alone
	sameHome *Message // the next message in memory that was first stored at the same journal position
}

// A source says where a message in the dispatcher's memory was loaded from.
type source uint8

const (
	fromQueue  source = iota
	fromSample        // from the queue, but picked from further on than the queue has been read in order
	fromBehind        // from the parked store, where the message waited for an earlier message of its key
	fromRetry         // from the parked store, where the message waited for its retry timer
	sources
)

type messageState uint8

const (
	waiting messageState = iota // ready for a lease, or waiting for an earlier message of its key
	leased
	parking   // the message is to be parked, and that change is not stored yet
	withdrawn // an operator took the message out of delivery while it was leased
	gone
)

// Leased reports whether the message has an active lease.
func (m *Message) Leased() bool { return m.state == leased || m.state == withdrawn }

// Withdrawn reports whether an operator has taken a leased message out of delivery.
func (m *Message) Withdrawn() bool { return m.state == withdrawn }

// Position returns the message's position in the queue. It has no meaning for a message from the parked store.
func (m *Message) Position() uint64 { return m.at.Position }

func (m *Message) queued() bool    { return m.source <= fromSample }
func (m *Message) key() parked.Key { return parked.Key{Origin: m.Content.Origin, Key: m.Content.Key} }

// order returns the number by which messages are sorted: the position for a message from the queue, or the Ref for a
// message from the parked store.
func (m *Message) order() uint64 {
	if m.queued() {
		return m.Position()
	}
	return m.Content.Ref
}
