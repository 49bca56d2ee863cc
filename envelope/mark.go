package envelope

import "time"

// A Mark says how far a sender has come on a lane. A receiver stores it together with the batch
// that brought it, which is what makes a hop exactly-once however long an outage lasts.
type Mark struct {
	Lane     uint64 // random, for one data directory and destination
	Position uint64 // in the sender's journal: every record before it has been dealt with
	Hash     uint64 // of those records' random identities; only the sender can check it
}

// A Record is an envelope and the receiver's mark after it.
type Record struct {
	Envelope
	Mark Mark
}

// A Batch is what a lane carries from one position to a mark. An empty batch stores nothing, not
// even its mark: it asks for the receiver's.
type Batch struct {
	From  uint64
	To    Mark
	Acked map[string]uint64 // by receiver, the position that it last acknowledged
	After Mark              // if set, that of the batch before it, which is still unanswered
	Known bool              // only a receiver in Acked may take it, since a resend may have to go first

	Blocks  []Block  // the messages, on their way to another relay
	Records []Record // the messages, on their way to a sink

	// The rest is only for another relay.
	Sender    string        // the sending node's name
	Node      uint64        // its name and data directory together, as in Trail.Via
	Backlog   uint64        // messages that it holds for this lane beyond this batch
	Heartbeat time.Duration // the longest that it stays silent; zero: it makes no such promise
	Skew      time.Duration // set on receipt: how far the receiver's clock is ahead of the sender's

	Positions Runs     // of the messages, in the sender's journal; nil: it wants no receipts
	Freed     uint64   // the sender will not ask about the positions before it
	Queries   []Query  // a receiver answers those that name it
	Current   string   // if set, the receiver that the sender uses: to any other it promises no heartbeat
	Gone      []string // data directories that have been replaced, whose claims in dedupe are void

	// InUse is set by a stream that may still be reading Blocks after it has passed on the answer.
	InUse bool

	Receives bool     // the sender is a site that has a stream to receive on, or is trying to open one
	Arrival  *Arrival // set by a site, on a batch that has come down to it
}

// An Arrival is the destination on which a site receives, and the topics that it has asked for there.
type Arrival struct {
	Destination string
	Topics      []string
}

// Empty reports whether b holds no message.
func (b *Batch) Empty() bool { return len(b.Blocks) == 0 && len(b.Records) == 0 }

// Follows reports whether a receiver whose mark on the lane is have may take b. It may not if it
// is past b's start, or has lost something that it acknowledged.
func (b *Batch) Follows(receiver string, have Mark) bool {
	if b.After != (Mark{}) {
		return have == b.After
	}
	return have.Position <= b.From && have.Position >= b.Acked[receiver] && b.Admits(receiver)
}

// Admits reports whether Known lets a receiver take b.
func (b *Batch) Admits(receiver string) bool {
	_, known := b.Acked[receiver]
	return known || !b.Known
}

// Continues reports whether a receiver whose mark is have took the batch before b.
func (b *Batch) Continues(have Mark) bool {
	for _, acked := range b.Acked {
		if acked > have.Position {
			return false
		}
	}
	return true
}

// An Ack is a receiver's answer to a batch.
type Ack struct {
	Receiver string // a stable identity; empty for one that cannot tell what it has lost
	Previous Mark   // its synced mark on the lane before this batch; zero if it had none
	Taken    bool   // the batch followed that mark, and is synced; says nothing of an empty one

	// The rest is only from another relay.
	Address  string        // set by the sender: where it answered
	Since    uint64        // it has taken every batch from this position up to Previous
	Age      time.Duration // of its data directory
	Skew     time.Duration // the batch's
	Group    uint64        // equal for receivers that drop each other's repeats; zero if it has no sink
	Receipts []Receipt
}
