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

// A Batch is one read of a queue.
type Batch struct {
	From Cursor
	End  Cursor // where the cursor stands once the messages are taken and Park is committed
	Full bool   // a limit ended the batch

	// The messages to send, in the form that the read asked for.
	Blocks  []envelope.Block
	Records []envelope.Record
	Items   []Item

	Count     int           // how many messages there are to send
	Size      int           // their bytes, as the read's limit counts them
	First     uint64        // the position of the first message
	Mark      envelope.Mark // the mark after the last message
	Positions envelope.Runs // the position of each message; not set with Records or Items

	Park       Change   // the records that must be parked and not sent
	Duplicates []Passed // only with Items: the duplicates that the read passed

	Oldest  time.Time // when this node accepted the first message
	Sent    time.Time // when its origin accepted the first message
	Expires time.Time // when the first of the messages expires; zero if none does

	finished journal.Tally   // the messages to send, and the duplicates that the read passed
	sources  routing.Sources // the sources of those; not set with Blocks or Items
	shared   []unique.Handle[string]
	buffers  journal.Buffers
	memory   *memory
}

// An Item is a record that is sent on its own.
type Item struct {
	envelope.Envelope
	routing.Lineage
	At       Cursor    // the cursor right before the record
	Accepted time.Time // when this node accepted it
	Attempts int       // the calls that failed before a restart
}

// Passed is a record that is finished.
type Passed struct {
	Position uint64
	Tally    journal.Tally
	Source   routing.Source
}

// memory is the slices that batches reuse.
type memory struct {
	records  []envelope.Record
	unpacker envelope.Unpacker // holds the payloads of records
	items    []Item
}

var memories = spare.Pool[memory]{New: func() *memory { return new(memory) }}

// Free lets a later read use b's memory. Copies of its Items stay valid. Nothing of its Records or Blocks does.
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

// share makes a batch's blocks share their memory with equal blocks of other batches. A record on a shared route is
// then in memory once, however many queues are sending it.
func (b *Batch) share() {
	for i, block := range b.Blocks {
		shared := unique.Make(unsafe.String(unsafe.SliceData(block), len(block)))
		b.shared = append(b.shared, shared)
		b.Blocks[i] = unsafe.Slice(unsafe.StringData(shared.Value()), len(block))
	}
}
