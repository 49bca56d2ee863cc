package envelope

import "time"

// A Mark says how far a sender has come on a lane. A lane is the stream of messages from one data directory to one
// destination. A receiver stores each batch together with the batch's mark. So the receiver can recognise a batch that
// is sent again, and stores each message exactly once, however long an outage lasts.
type Mark struct {
	Lane     uint64 // a random id for one data directory and destination
	Position uint64 // every record before this position in the sender's journal has been handled
	// Hash is a hash of the random identities of the records before Position. Only the sender can check it.
	Hash uint64
}

// A Record is an envelope together with a Mark. The mark says how far the receiver has come once it has stored this
// envelope.
type Record struct {
	Envelope
	Mark Mark
	// Routed is relay's own note of where the message came from. It is set only for a sink that replies, and says where
	// a reply must go.
	Routed string
}

// A Batch holds a lane's messages from the position From up to the mark To. An empty
// batch only asks for the receiver's mark: the receiver stores nothing, not even To.
type Batch struct {
	From  uint64
	To    Mark
	Acked map[string]uint64 // for each receiver, the last position that it acknowledged
	// After, if set, is the mark To of the previous batch, which the receiver has not answered yet. The receiver may
	// take this batch only if its own mark equals After.
	After Mark
	// If Known is set, only a receiver that is listed in Acked may take the batch. Any other receiver may first need a
	// resend of earlier messages.
	Known bool

	Blocks  []Block  // the messages, if the batch goes to another relay
	Records []Record // the messages, if the batch goes to a sink

	// The remaining fields are used only between relays.
	Sender string // the sending node's name
	// Node is the sender's id, made from its name and data directory. Trail.Via lists the same kind of id.
	Node    uint64
	Backlog uint64 // how many more messages the sender has for this lane
	// Heartbeat is the longest time that the sender promises to leave between two batches. Zero means no promise.
	Heartbeat time.Duration
	Skew      time.Duration // how far the receiver's clock is ahead of the sender's; set on arrival

	// Positions are the messages' positions in the sender's journal. If it is nil, the sender wants no receipts.
	Positions Runs
	Freed     uint64  // the sender will never ask for receipts for positions before this one
	Queries   []Query // requests for receipts; a receiver answers only the queries that name it
	// Current, if set, is the id of the receiver to which the sender now sends its messages. Any other receiver must
	// not expect batches at the Heartbeat interval.
	Current string
	// Gone lists the ids of receivers' data directories that have been replaced. Dedupe must stop waiting for those
	// directories to deliver the messages that they claimed.
	Gone []string

	// If InUse is set, the memory of Blocks must not be reused. The link's stream may still be reading Blocks, even
	// after it has returned the receiver's answer.
	InUse bool

	// If Receives is set, the sender is a site that also receives messages. It has, or is opening, a stream for that.
	Receives bool
	// If Values is set, the batch goes to a site from a destination with `keep: state`. Each of its broadcasts that has
	// a key is then a value, which the site must not take after a newer one.
	Values bool
	// Arrival is set only at a site, on a batch that came down from the secondary that invited the site.
	Arrival *Arrival
}

// An Arrival says how a batch reached a site: the site's destination (a link) over which the batch came down, and the
// topics that the site has asked to receive over that link.
type Arrival struct {
	Destination string
	Topics      []string
}

// Empty reports whether b holds no message.
func (b *Batch) Empty() bool { return len(b.Blocks) == 0 && len(b.Records) == 0 }

// Follows reports whether a receiver may take b. have is the receiver's mark on the lane. The receiver may not take b
// if its mark is past b.From. Nor may it if its mark is before a position that it acknowledged, because then it has
// lost data. For example, if From is 100 and the receiver acknowledged 90, its mark must be from 90 to 100.
func (b *Batch) Follows(receiver string, have Mark) bool {
	if b.After != (Mark{}) {
		return have == b.After
	}
	return have.Position <= b.From && have.Position >= b.Acked[receiver] && b.Admits(receiver)
}

// Admits reports whether b.Known allows this receiver to take b. If Known is set, only the receivers in b.Acked are
// allowed. Otherwise every receiver is.
func (b *Batch) Admits(receiver string) bool {
	_, known := b.Acked[receiver]
	return known || !b.Known
}

// Continues reports whether the receiver whose mark is have also took the batch before b. It did if no receiver has
// acknowledged a position after have.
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
	Receiver string // the receiver's stable id; empty if the receiver cannot detect that it has lost data
	Previous Mark   // the receiver's synced mark before this batch; zero if it had none
	// Taken is true if the receiver accepted the batch and synced it to disk (see Batch.Follows). It has no meaning for
	// an empty batch.
	Taken bool

	// The remaining fields are set only if the receiver is a relay.
	Address string // the address at which the receiver answered; set by the sender
	// Since is the position from which this receiver has taken every batch of the lane, up to the mark Previous.
	Since uint64
	Age   time.Duration // the age of the receiver's data directory
	Skew  time.Duration // how far the receiver's clock is ahead of the sender's
	// Group identifies the receiver's group: receivers with the same value share their dedupe claims. It is zero if the
	// receiver has no sink.
	Group    uint64
	Receipts []Receipt
}
