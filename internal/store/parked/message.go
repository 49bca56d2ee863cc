package parked

import (
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// State says why a message is parked.
type State uint8

// These are the reasons for which a message can be parked.
const (
	Delayed   State = iota // the message's delay has not ended
	Contested              // another node has claimed the message, and may yet deliver it
	Retrying               // a delivery of the message failed, and it waits for its own retry time
	Behind                 // an earlier message with the same key is parked
	Dead                   // a dead letter
	states
)

// A Message is a message that is parked for one destination.
type Message struct {
	// Ref identifies the message. The store sets it. Refs are never zero, are never reused, and rise in the order in
	// which messages are added.
	Ref         uint64
	Destination string
	envelope.Envelope

	State         State
	Reason, Error string
	Attempts      int
	// Keyed, if set, puts the message in a queue with the other keyed messages that have the same destination, origin
	// and key. The queue is in the order of Ref.
	Keyed bool

	Wait   time.Duration // set by the caller: how long from now until the message is due
	Waited time.Duration // set by the caller in Change.Add: how long the message waited before it was parked
	Due    time.Time     // when the message is due; if the caller sets it in Change.Add, Wait is ignored
	Since  time.Time     // set by the store: when the message began to wait
	Died   Moment        // set by the store: when the message became a dead letter

	// Lineage says where the message was first stored, and where it made its claim. The caller sets it. Scan sorts
	// messages by where they were first stored.
	routing.Lineage
}

// A Moment is a time on the store's own clock, which never goes backward.
type Moment uint64

// A Cursor says from which message Store.Scan starts. The zero value means the first message.
type Cursor struct {
	Home routing.Location
	Ref  uint64
}

// A Change adds, updates and removes parked messages. It is applied whole or not at all. An update or removal of a
// message that is no longer parked is ignored.
type Change struct {
	Add []Message
	// Update gives new values to messages that are already parked, which it finds by their ids (Ref). It replaces the
	// fields State, Reason, Error, Attempts, Keyed, Wait and Replay. If Replay is set, the message no longer expires.
	Update []Message
	Remove []uint64
	Notes  journal.Notes // the caller's own notes, written in the same commit
}

// Empty reports whether c changes no message.
func (c *Change) Empty() bool { return len(c.Add)+len(c.Update)+len(c.Remove) == 0 }

// A Key names the queue of a destination's parked messages that have the same origin and key.
type Key struct{ Origin, Key string }

// A Limit sets the most messages, and the most bytes of payload, that one read returns. The first message is returned
// whatever its size. A field that is zero sets no limit.
type Limit struct{ Count, Bytes int }

// A Summary describes the messages of one destination.
type Summary struct {
	Count     [states]uint64
	Bytes     uint64 // the payload bytes of the messages that are not dead letters
	DeadBytes uint64 // the payload bytes of the dead letters

	// NextRipe is when a message that is delayed, or waits for another node's claim, is next due. NextRetry is when a
	// failed message may next be retried. NextFree is when a message that waited behind its key may next be delivered.
	// Each time may be too early, but never too late. Zero means never.
	NextRipe, NextRetry, NextFree time.Time
	// Oldest is when the oldest message that is neither dead nor delayed began to wait.
	Oldest time.Time
}

// Waiting returns how many messages wait for a retry, for an earlier message with their key, or for another node's
// claim.
func (s *Summary) Waiting() uint64 { return s.Count[Retrying] + s.Count[Behind] + s.Count[Contested] }

// Pending returns how many messages are not dead letters.
func (s *Summary) Pending() uint64 { return s.Waiting() + s.Count[Delayed] }
