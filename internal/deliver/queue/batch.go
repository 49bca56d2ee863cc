package queue

import (
	"slices"
	"time"
	"unique"
	"unsafe"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/spare"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// maxRawBytes bounds a batch's messages before compression, however well they compress.
const maxRawBytes = 64 << 20

// usualBlockCount is about how many messages of a few hundred bytes fill a block.
const usualBlockCount = 256

// maxRuns keeps a batch's positions within what a receiver takes.
const maxRuns = 1 << 14

// A Batch is one read of a queue.
type Batch struct {
	From, End Cursor // End stands once the messages are delivered and Park is committed
	Full      bool   // a limit ended it

	// The messages to send, in the form that the read asked for.
	Blocks  []envelope.Block
	Records []envelope.Record
	Items   []Item

	Count     int           // of those messages
	Size      int           // what counts against the read's Bytes
	First     uint64        // the position of the first
	Mark      envelope.Mark // after the last
	Positions envelope.Runs // of each; not with Records or Items

	Park       Change   // the records that must not be sent
	Duplicates []Passed // with Items: the duplicates that it passed

	Oldest  time.Time // when the first message was accepted here
	Sent    time.Time // when its origin accepted it
	Expires time.Time // the earliest expiry, if any

	finished journal.Tally   // the messages, and the duplicates that it passed
	sources  routing.Sources // of those; not with Blocks or Items
	shared   []unique.Handle[string]
	buffers  journal.Buffers
	memory   *memory
}

// memory is the slices that batches reuse.
type memory struct {
	records  []envelope.Record
	unpacker envelope.Unpacker // of those
	items    []Item
}

var memories = spare.Pool[memory]{New: func() *memory { return new(memory) }}

// Release lets a later read use b's memory. Copies of its Items stay valid, and nothing of its Records
// or Blocks does.
func (b *Batch) Release() {
	b.buffers.Release()
	if m := b.memory; m != nil {
		clear(b.Records)
		clear(b.Items)
		m.records = b.Records[:0]
		m.items = b.Items[:0]
		b.Records = nil
		b.Items = nil
		b.memory = nil
		m.unpacker.Reset()
		memories.Put(m)
	}
}

// An Item is a record that is sent on its own.
type Item struct {
	envelope.Envelope
	routing.Lineage
	At       Cursor    // right before it
	Accepted time.Time // here
	Attempts int       // that failed before a restart
}

// Passed is a record that is finished.
type Passed struct {
	Position uint64
	Tally    journal.Tally
	Source   routing.Source
}

// A builder adds messages to a batch, up to its limits.
type builder struct {
	Batch
	maxBytes, maxCount int

	raw      int
	loose    []envelope.Envelope // for Blocks, and not yet in one
	looseRaw int
	// sparse is set once anything has been passed over. What is kept is then copied, since it would
	// keep its neighbours in memory too.
	sparse bool
}

// fits reports whether more messages stay within the limits, given their size before and after compression.
func (b *builder) fits(count, raw, size int) bool {
	return b.Size+size <= b.maxBytes && b.Count+count <= b.maxCount && b.raw+raw <= maxRawBytes &&
		len(b.Positions) < maxRuns
}

func (b *builder) count(e *journal.Entry, sent time.Time, count, raw, size int) {
	if b.Count == 0 {
		b.First = b.End.Position
		b.Oldest = e.Time
		b.Sent = sent
	}
	b.Count += count
	b.raw += raw
	b.Size += size
}

// addBlock adds an entry's block as it is, and reports whether it did. If it does not, either the
// batch is full or the block must be split.
func (b *builder) addBlock(e *journal.Entry) bool {
	block := envelope.Block(e.Body)
	if !b.fits(e.Count, block.Size(), len(block)) {
		b.Full = b.Count > 0
		if b.Full || e.Count > 1 {
			return false
		}
	}
	b.packLoose()
	b.count(e, e.Time, e.Count, block.Size(), len(block))
	if b.sparse {
		block = slices.Clone(block)
	}
	b.Blocks = append(b.Blocks, block)
	return true
}

// admit counts one message, and makes it fit to keep, unless the batch is full. The first always fits.
func (b *builder) admit(e *journal.Entry, m *envelope.Envelope) (size int, ok bool) {
	size = len(m.Data) + len(m.ID) + len(m.To) + len(m.Key) + len(m.Path) + len(m.Query) + len(m.Via)
	for _, h := range m.Headers {
		size += len(h.Name) + len(h.Value)
	}
	b.Full = b.Count > 0 && !b.fits(1, size, size)
	if b.Full {
		return 0, false
	}
	b.count(e, m.Time, 1, size, size)
	if m.ExpiresIn > 0 {
		if expires := m.Born().Add(m.ExpiresIn); b.Expires.IsZero() || expires.Before(b.Expires) {
			b.Expires = expires
		}
	}
	if b.sparse {
		*m = m.Clone()
	}
	return size, true
}

func (b *builder) addLoose(m *envelope.Envelope, size int) {
	if b.looseRaw+size > envelope.BlockBytes*7/8 || len(b.loose) == envelope.BlockCount { // the rest is for the heads
		b.packLoose()
	}
	b.loose = append(b.loose, *m)
	b.looseRaw += size
}

func (b *builder) packLoose() {
	for rest := b.loose; len(rest) > 0; {
		block, n := envelope.PackTightly(rest)
		b.Blocks = append(b.Blocks, block)
		b.Size += len(block)
		rest = rest[n:]
	}
	b.loose = b.loose[:0]
	b.Size -= b.looseRaw
	b.looseRaw = 0
}

// Share makes a batch's blocks share their memory with equal ones of other batches, so that a broadcast
// is in memory once, however many sites it is on its way to.
func (b *Batch) Share() {
	for i, block := range b.Blocks {
		shared := unique.Make(unsafe.String(unsafe.SliceData(block), len(block)))
		b.shared = append(b.shared, shared)
		b.Blocks[i] = unsafe.Slice(unsafe.StringData(shared.Value()), len(block))
	}
}
