package queue

import (
	"time"
	"unique"
	"unsafe"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/spare"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// A Batch is the result of one read of a queue: the messages to send, and the records to park.
type Batch struct {
	From Cursor
	End  Cursor // where the cursor will be once the batch's records are all sent or parked
	Full bool   // set if the read stopped because the batch reached a limit

	// One of these three fields holds the messages to send, in the form that the read asked for.
	Blocks  []envelope.Block
	Records []envelope.Record
	Items   []Item
	// Homes has the position at which each of Records was first stored, if Read.Homes is set.
	Homes []routing.Location

	Count     int           // how many messages there are to send
	Size      int           // the messages' size in bytes, as counted for the limit on a batch's size
	First     uint64        // the position of the first message
	Mark      envelope.Mark // the mark after the last message
	Positions envelope.Runs // the position of each message; set only if the messages stay compressed

	Park       Change   // the records that must be parked and not sent
	Duplicates []Passed // the duplicates that the read left out; set only for a webhook or an inbox

	Oldest  time.Time // when this node accepted the first message
	Sent    time.Time // when the first message was accepted by its origin
	Expires time.Time // the earliest time at which any of the messages expires; zero if none expires

	finished journal.Tally // counts the messages to send, plus the duplicates that the read left out
	// sources identifies the batch's messages, and the duplicates left out, at the relays that sent them here. It is
	// not set if the messages stay compressed, or are read for a webhook or an inbox.
	sources routing.Sources
	shared  []unique.Handle[string]
	buffers journal.Buffers
	memory  *memory
}

// An Item is a record for a sink that takes one message at a time, such as a webhook.
type Item struct {
	envelope.Envelope
	routing.Lineage
	At       Cursor    // the cursor right before the record
	Accepted time.Time // when this node accepted the message
	Attempts int       // how many attempts to deliver the record failed before a restart
}

// Passed describes a record that is finished: it was delivered, or it is a duplicate.
type Passed struct {
	Position uint64
	Tally    journal.Tally
	Source   routing.Source
}

// memory holds the slices of a batch, so that a later batch can reuse them.
type memory struct {
	records  []envelope.Record
	unpacker envelope.Unpacker // holds the payloads of records
	items    []Item
}

var memories = spare.Pool[memory]{New: func() *memory { return new(memory) }}

// Free lets a later read reuse b's memory. After Free, copies of b's Items stay valid. Its Records and Blocks, and the
// bytes that they point to, must not be used.
func (b *Batch) Free() {
	b.buffers.Free()
	m := b.memory
	if m == nil {
		return
	}
	clear(b.Records)
	clear(b.Items)
	m.records = b.Records[:0]
	m.items = b.Items[:0]
	m.unpacker.Reset()
	b.Records = nil
	b.Items = nil
	b.memory = nil
	memories.Put(m)
}

// share makes a batch's blocks share their memory with equal blocks of other batches. A record that many queues read,
// such as a broadcast to sites, is then in memory only once.
func (b *Batch) share() {
	for i, block := range b.Blocks {
		shared := unique.Make(unsafe.String(unsafe.SliceData(block), len(block)))
		b.shared = append(b.shared, shared)
		b.Blocks[i] = unsafe.Slice(unsafe.StringData(shared.Value()), len(block))
	}
	// The blocks are now copies, so only messages to park can still point into the read buffers. Without this, each of
	// thousands of sites would hold a whole buffer until its answer came.
	if b.Park.Empty() {
		b.buffers.Free()
	}
	b.buffers = journal.Buffers{}
}
