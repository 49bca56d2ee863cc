package envelope

import "time"

// A Mark says how far a sender has come on a lane. A receiver stores it together with the batch
// that brought it, which is what makes a hop exactly-once however long an outage lasts.
type Mark struct {
	Lane     uint64 // random, for one data directory and destination
	Position uint64 // in the sender's journal: every record before it has been dealt with
	Hash     uint64 // of those records' random identities; only the sender can check it
}

// A Record is an envelope and the mark that stands once it is delivered.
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

	Blocks  []Block  // the messages, on their way to another relay
	Records []Record // the messages, on their way to a sink

	Sender    string        // the sending node's name
	Forwarder bool          // it passes on messages of other origins
	Backlog   uint64        // messages that it holds for this lane beyond this batch
	Heartbeat time.Duration // the longest that it stays silent; zero: it makes no such promise
}

// Empty reports whether b holds no message.
func (b *Batch) Empty() bool { return len(b.Blocks) == 0 && len(b.Records) == 0 }

// Follows reports whether a receiver whose mark on the lane is have may take b. It may not if it
// is past b's start, or has lost something that it acknowledged.
func (b *Batch) Follows(receiver string, have Mark) bool {
	return have.Position <= b.From && have.Position >= b.Acked[receiver]
}

// An Ack is a receiver's answer to a batch.
type Ack struct {
	Receiver string // a stable identity; empty for one that cannot tell what it has lost
	Previous Mark   // its synced mark on the lane before this batch; zero if it had none
	Taken    bool   // the batch followed that mark, and is synced; says nothing of an empty one
}
