// Package dispatch hands out one destination's messages singly, under leases: many at once, but those
// of one key in order. It decides which message goes next, whose fault a failure is, and what
// becomes of the message. A Dispatcher does no I/O and reads no clock.
//
// It keeps a window of messages in memory, from the queue and from the parked store. Its driver
// fills the window, makes a call for each lease or hands it to a worker, and stores the outcomes.
//
// Invariants:
//   - Of one key, only the first message that is not finished is ever leased. If that is parked,
//     the rest of the key is parked behind it.
//   - The cursor stays at the oldest record that is neither finished nor stored as skipped.
//   - Retries get at most half of the slots. While calls are slow, the messages that arrived with the
//     slow ones leave a quarter free, and the newest go ahead.
//   - While everything fails, trials go to messages that have not been tried, from the whole backlog.
//   - A message whose lease has run out is fetched alone. Only a lease that was alone counts when it runs out.
//   - Memory follows the messages in the window, and not those that were read with them.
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
	Slots    int  // leases at once
	BlockKey bool // a dead letter blocks the later messages of its key
	Fetched  bool // workers ask for leases and set their length, so no failure or delay is the destination's
	Policy   retry.Policy
	Takes    func(topic string) bool
}

// Progress is the durable part of a queue, which a dispatcher moves.
type Progress interface {
	Finish(record queue.Passed, delivered bool)
	Finished(position uint64) bool
	Failed(position uint64, attempts int)
	MoveTo(queue.Cursor)
}

// A Dispatcher is the state of one destination's leases. It is for one goroutine.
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

// New returns a dispatcher that reads on from a cursor.
func New(s Settings, p Progress, from queue.Cursor) *Dispatcher {
	d := &Dispatcher{settings: s, progress: p, window: newWindow(from), keys: newKeys()}
	d.allowed = s.Slots
	d.grants.byHome = map[routing.Location]*Message{}
	return d
}

// Configure changes the settings. Leases that are out stay valid.
func (d *Dispatcher) Configure(s Settings) {
	if d.allowed == d.settings.Slots || d.allowed > s.Slots {
		d.allowed = s.Slots
	}
	d.settings = s
}

// A Message is one message in the window. Only its dispatcher changes it.
type Message struct {
	// The content, whose Ref is zero unless it came from the parked store. The dispatcher may replace it with
	// a copy. So another goroutine must be given a pointer to the envelope, and never the Message.
	Content *parked.Message

	shared      *sharedRead // the read that the content points into; nil if the content is a copy
	sharedIndex int         // among the users of that read

	source   source
	state    messageState
	at       queue.Cursor // right before its record, if it came from the queue
	next     *Message     // among the open records
	previous *Message
	open     bool // it is among the open records, so the cursor waits for it

	class    class     // whose slot its lease takes
	suspect  bool      // its lease counts among the slow ones
	trial    bool      // it was leased while the destination was failing
	number   uint64    // of its latest lease, among all
	began    time.Time // that lease
	failure  error     // of its latest call in this window
	failedAt uint64    // the number of the newest lease then

	grant    grant
	alone    bool     // a lease of it has run out
	sameHome *Message // see grants.byHome
}

// A source is where a message in the window came from.
type source uint8

const (
	fromQueue  source = iota
	fromSample        // from the queue, ahead of where it has been read
	fromBehind        // from the parked store, where it waited behind its key
	fromRetry         // from there, where it waited on its own timer
	sources
)

type messageState uint8

const (
	waiting messageState = iota // runnable, or behind its key
	leased
	parking   // its outcome is not stored yet
	withdrawn // by an operator, while it was leased
	gone
)

// Leased reports whether a message's lease is out.
func (m *Message) Leased() bool { return m.state == leased || m.state == withdrawn }

// Withdrawn reports whether an operator has taken a leased message out of delivery.
func (m *Message) Withdrawn() bool { return m.state == withdrawn }

// Position returns where a message that has no Ref lies in the queue.
func (m *Message) Position() uint64 { return m.at.Position }

func (m *Message) queued() bool    { return m.source <= fromSample }
func (m *Message) key() parked.Key { return parked.Key{Origin: m.Content.Origin, Key: m.Content.Key} }

// order returns the number by which the messages of one source are sorted.
func (m *Message) order() uint64 {
	if m.queued() {
		return m.Position()
	}
	return m.Content.Ref
}
