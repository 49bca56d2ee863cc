package queue

import (
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
)

const (
	// maxRawBytes bounds a batch's messages before compression, however well they compress.
	maxRawBytes = 64 << 20
	// MaxRuns bounds the runs of positions in a batch, to what a receiver takes.
	MaxRuns = 1 << 14
	// usualBlockCount is about how many messages of a few hundred bytes fill a block.
	usualBlockCount = 256
)

// A builder adds messages to a batch, up to its limits.
type builder struct {
	batch    *Batch
	maxBytes int
	maxCount int

	raw      int                 // the bytes of the messages before compression
	loose    []envelope.Envelope // messages for Blocks that are not in a block yet
	looseRaw int                 // the bytes of the loose messages
	// sparse is set once the read has passed over any record. Later messages are then copied, since they would
	// keep the records around them in memory too.
	sparse bool
}

// fits reports whether more messages stay within the limits, given their size before and after compression.
func (w *builder) fits(count, raw, size int) bool {
	b := w.batch
	return b.Size+size <= w.maxBytes && b.Count+count <= w.maxCount && w.raw+raw <= maxRawBytes &&
		len(b.Positions) < MaxRuns
}

// count adds messages of an entry to the batch's figures, given when their origin accepted them.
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

// addBlock adds an entry's block as it is, and reports whether it did. If it does not, either the batch is full or
// the block must be split.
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

// admit counts one message and makes it safe to keep, unless the batch is full. The first message always fits.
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

// addLoose adds an admitted message to the next block. An eighth of each block is left for the messages' heads.
func (w *builder) addLoose(m *envelope.Envelope, size int) {
	if w.looseRaw+size > envelope.BlockBytes*7/8 || len(w.loose) == envelope.BlockCount {
		w.packLoose()
	}
	w.loose = append(w.loose, *m)
	w.looseRaw += size
}

// packLoose compresses the loose messages into blocks, and counts those in place of the messages.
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
