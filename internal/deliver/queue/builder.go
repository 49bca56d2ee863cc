package queue

import (
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
)

const (
	// maxRawBytes limits the total size of a batch's messages before compression, even if they compress very well.
	maxRawBytes = 64 << 20
	// MaxRuns limits the runs (ranges of consecutive positions) in a batch. A receiver accepts no more than this.
	MaxRuns = 1 << 14
	// usualBlockCount is about how many messages of a few hundred bytes fill a block.
	usualBlockCount = 256
)

// A builder adds messages to a batch, up to its limits.
type builder struct {
	batch    *Batch
	maxBytes int
	maxCount int

	raw      int                 // the size in bytes of the batch's messages, before compression
	loose    []envelope.Envelope // the messages that still have to be compressed into Batch.Blocks
	looseRaw int                 // the size in bytes of the messages that still have to be compressed
	// sparse is set once the read has left any record out of the batch. Later messages are then copied. Without a copy,
	// a message would keep the whole read buffer in memory, including the records that were left out.
	sparse bool
}

// fits reports whether the batch stays within its limits if count messages are added. raw is their size before
// compression, and size is their size after compression.
func (w *builder) fits(count, raw, size int) bool {
	b := w.batch
	return b.Size+size <= w.maxBytes && b.Count+count <= w.maxCount && w.raw+raw <= maxRawBytes &&
		len(b.Positions) < MaxRuns
}

// count adds some messages of a journal entry to the batch's count and sizes. sent is when their origin accepted them.
// raw and size are their sizes before and after compression.
func (w *builder) count(e *journal.Entry, sent time.Time, count, raw, size int) {
	b := w.batch
	if b.Count == 0 {
		b.First = b.End.Position
		b.Oldest = e.Time
		b.Sent = sent
	}
	b.Count += count
	b.Size += size
	w.raw += raw
}

// addBlock adds a journal entry's compressed block to the batch without unpacking it. It returns false if the block
// does not fit. Then either the batch is full, or the caller must add the block's messages one by one.
func (w *builder) addBlock(e *journal.Entry) bool {
	b := w.batch
	block := envelope.Block(e.Body)
	if !w.fits(e.Count, block.Size(), len(block)) {
		b.Full = b.Count > 0
		if b.Full || e.Count > 1 {
			return false
		}
	}
	w.packLoose()
	w.count(e, e.Time, e.Count, block.Size(), len(block))
	if w.sparse {
		block = slices.Clone(block)
	}
	b.Blocks = append(b.Blocks, block)
	return true
}

// admit counts one message into the batch, and returns its size. If the read has left any record out, it also replaces
// the message with a copy, so that the read's buffer can be freed. It returns false if the batch is full. The first
// message of a batch always fits.
func (w *builder) admit(e *journal.Entry, m *envelope.Envelope) (size int, ok bool) {
	b := w.batch
	size = len(m.Data) + len(m.ID) + len(m.To) + len(m.Key) + len(m.Path) + len(m.Query) + len(m.Trail.Via)
	for _, h := range m.Headers {
		size += len(h.Name) + len(h.Value)
	}
	b.Full = b.Count > 0 && !w.fits(1, size, size)
	if b.Full {
		return 0, false
	}
	w.count(e, m.Time, 1, size, size)
	if m.ExpiresIn > 0 {
		if expires := m.Born().Add(m.ExpiresIn); b.Expires.IsZero() || expires.Before(b.Expires) {
			b.Expires = expires
		}
	}
	if w.sparse {
		*m = m.Clone()
	}
	return size, true
}

// addLoose adds a message, which is already counted into the batch, to the block that is being filled. An eighth of
// each block is reserved for the messages' metadata, which size does not include.
func (w *builder) addLoose(m *envelope.Envelope, size int) {
	if w.looseRaw+size > envelope.BlockBytes*7/8 || len(w.loose) == envelope.BlockCount {
		w.packLoose()
	}
	w.loose = append(w.loose, *m)
	w.looseRaw += size
}

// packLoose compresses the batch's remaining uncompressed messages into blocks. In the batch's size, the size of the
// blocks replaces the size of those messages.
func (w *builder) packLoose() {
	b := w.batch
	for rest := w.loose; len(rest) > 0; {
		block, n := envelope.PackTightly(rest)
		b.Blocks = append(b.Blocks, block)
		b.Size += len(block)
		rest = rest[n:]
	}
	b.Size -= w.looseRaw
	w.loose = w.loose[:0]
	w.looseRaw = 0
}
