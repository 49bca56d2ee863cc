package transport

import (
	"bytes"
	"cmp"
	"io"
	"runtime"
	"sync"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"

	"github.com/klauspost/compress/flate"

	"github.com/relay/relay/internal/base/spare"
)

// A history keeps the bodies of the latest small batches on a stream. Both ends keep the same history, and use it as
// the dictionary to compress the next small batch. Each stream has its own history. But all streams share a pool of
// compressors, since a compressor takes a hundred times as much memory as a history.
type history struct {
	bodies []byte
	size   int  // the most bytes to keep; zero means historyBytes
	quiet  bool // set if the sender's previous batch was small: see smallBatchBytes
}

var (
	deflaters = spare.Pool[flate.Writer]{New: func() *flate.Writer {
		w, _ := flate.NewWriter(nil, 7) // use level 7: lower levels do not look for repeated text in a short input
		return w
	}}
	// deflating limits how many compressors are in use. A broadcast starts a writer for each site at once, and each
	// writer that the scheduler interrupts would keep a compressor of its own.
	deflating = make(chan struct{}, runtime.GOMAXPROCS(0))
	inflaters = sync.Pool{New: func() any { return flate.NewReader(nil) }}
)

func (h *history) add(body []byte) {
	size := cmp.Or(h.size, historyBytes)
	body = body[max(0, len(body)-size):]
	kept := h.bodies[max(0, len(h.bodies)+len(body)-size):]
	if need := len(kept) + len(body); need > cap(h.bodies) {
		h.bodies = make([]byte, 0, min(2*need, size)) // append could allocate more than size
	}
	h.bodies = append(append(h.bodies[:0], kept...), body...)
}

func (h *history) deflate(dst, body []byte) []byte {
	out := bytes.NewBuffer(dst)
	deflating <- struct{}{}
	defer func() { <-deflating }()
	w := deflaters.Get()
	defer deflaters.Put(w)
	w.ResetDict(out, h.bodies)
	_, _ = w.Write(body) // a write to memory cannot fail
	_ = w.Close()
	h.add(body)
	return out.Bytes()
}

func (h *history) inflate(packed []byte) ([]byte, error) {
	r := inflaters.Get().(io.ReadCloser)
	defer inflaters.Put(r)
	_ = r.(flate.Resetter).Reset(bytes.NewReader(packed), h.bodies)
	body, err := io.ReadAll(io.LimitReader(r, maxSmallBody+1))
	if err != nil || len(body) > maxSmallBody {
		return nil, errBadFrame
	}
	h.add(body)
	return body, nil
}

// batchFrame returns a batch's frame, as a list of byte slices to be sent in order. A small batch is compressed, with
// the stream's earlier small batches (sent) as the dictionary. A large batch's blocks are sent unchanged. An empty
// batch that follows a large batch is not compressed either, because the saving is not worth a compressor's megabyte of
// memory.
func batchFrame(b *envelope.Batch, flags byte, sent *history) [][]byte {
	plain, small := plainBlocks(b.Blocks)
	wasQuiet := sent.quiet
	sent.quiet = small
	if small && (wasQuiet || len(plain) > 0) {
		if body := bytes.Join(batchParts(nil, b, plain), nil); len(body) <= maxSmallBody/2 {
			return [][]byte{sent.deflate([]byte{frameSmallBatch | flags}, body)}
		}
	}
	parts := batchParts(nil, b, b.Blocks)
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	parts[0] = append(wire.Uints([]byte{frameBatch | flags}, uint64(size)), parts[0]...)
	return parts
}

// plainBlocks returns the blocks decompressed, if their total decompressed size is at most smallBatchBytes. Otherwise
// it returns nil and false.
func plainBlocks(blocks []envelope.Block) (plain []envelope.Block, small bool) {
	size := 0
	for _, block := range blocks {
		size += block.Size()
		if size > smallBatchBytes {
			return nil, false
		}
	}
	for _, block := range blocks {
		plain = append(plain, block.Plain())
	}
	return plain, true
}
