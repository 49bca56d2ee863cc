package envelope

import "time"

// A Mark says how far a sender has come on a lane. A lane is the stream of messages
// from one data directory to one destination. A receiver stores each batch together
// with its mark. That makes a hop exactly-once, however long an outage lasts.
type Mark struct {
	Lane     uint64 // a random id for one data directory and destination
	Position uint64 // every record before this position in the sender's journal has been handled
	Hash     uint64 // a hash of those records' random identities, which only the sender can check
}

// A Record is an envelope, with the mark that the receiver has once it has stored the
// envelope.
type Record struct {
	Envelope
	Mark Mark
}

// A Batch holds a lane's messages from the position From up to the mark To. An empty
// batch only asks for the receiver's mark: the receiver stores nothing, not even To.
type Batch struct {
	From  uint64
	To    Mark
	Acked map[string]uint64 // for each receiver, the last position that it acknowledged
	After Mark              // if set, the mark of the previous batch, which has no answer yet
	Known bool              // only a receiver in Acked may take the batch: others may need a resend first

	Blocks  []Block  // the messages, if the batch goes to another relay
	Records []Record // the messages, if the batch goes to a sink

	// The remaining fields are used only between relays.
	Sender    string        // the sending node's name
	Node      uint64        // an id made from the sender's name and data directory, as in Trail.Via
	Backlog   uint64        // how many more messages the sender has for this lane
	Heartbeat time.Duration // the longest time that the sender stays silent; zero means no promise
	Skew      time.Duration // how far the receiver's clock is ahead of the sender's; set on arrival

	Positions Runs     // the messages' positions in the sender's journal; nil asks for no receipts
	Freed     uint64   // the sender will never ask about positions before this one
	Queries   []Query  // requests for receipts; a receiver answers those addressed to it
	Current   string   // if set, the receiver in use; other receivers are promised no heartbeat
	Gone      []string // replaced data directories, whose claims in dedupe are void

	// InUse means that a stream may still be reading Blocks after it has returned the
	// answer, so their memory must not be reused.
	InUse bool

	Receives bool     // the sender is a site that has, or is opening, a stream to receive on
	Arrival  *Arrival // set by a site on a batch that it receives from head office
}

// An Arrival is the destination on which a site receives, and the topics that it has asked for there.
type Arrival struct {
	Destination string
	Topics      []string
}

// Empty reports whether b holds no message.
func (b *Batch) Empty() bool { return len(b.Blocks) == 0 && len(b.Records) == 0 }

// Follows reports whether a receiver may take b, given the receiver's mark on the
// lane. The receiver may not if its mark is past b's start, or if it has lost
// something that it acknowledged. For example, if From is 100 and the receiver
// acknowledged 90, its mark must be from 90 to 100.
func (b *Batch) Follows(receiver string, have Mark) bool {
	if b.After != (Mark{}) {
		return have == b.After
	}
	return have.Position <= b.From && have.Position >= b.Acked[receiver] && b.Admits(receiver)
}

// Admits reports whether a receiver may take b as far as Known is concerned: either Known
// is not set, or the receiver is in Acked.
func (b *Batch) Admits(receiver string) bool {
	_, known := b.Acked[receiver]
	return known || !b.Known
}

// Continues reports whether a receiver with the given mark took the batch before b.
// That is so if no receiver has acknowledged a later position.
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
	Receiver string // the receiver's stable id; empty if it cannot detect its own loss of data
	Previous Mark   // the receiver's synced mark before this batch; zero if it had none
	Taken    bool   // the batch followed Previous, and is synced; has no meaning for an empty batch

	// The remaining fields are set only if the receiver is a relay.
	Address  string        // the address at which the receiver answered; set by the sender
	Since    uint64        // the receiver has taken every batch from this position up to Previous
	Age      time.Duration // the age of the receiver's data directory
	Skew     time.Duration // how far the receiver's clock is ahead of the sender's
	Group    uint64        // equal for receivers that drop each other's repeats; zero if there is no sink
	Receipts []Receipt
}
