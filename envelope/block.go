package envelope

import (
	"errors"
	"fmt"

	"github.com/klauspost/compress/zstd"

	"github.com/relay/relay/internal/base/spare"
	"github.com/relay/relay/internal/base/wire"
)

// A Block is a sequence of encoded envelopes. It does not record where it is stored.
// So a block is compressed once, and the same bytes go into a journal, over the link,
// and into the next journal.
//
//	codec    1 byte: 1 plain, 2 zstd, 3 Snappy
//	count    uvarint
//	heads    uvarint: the length of all heads
//	data     uvarint: the length of all payloads
//	content  the heads (see head.go), then the payloads; under zstd, one frame for each;
//	         under Snappy, one block for both
//
// A head is all the fields of an envelope except its payload. Heads and payloads are compressed separately, because the
// random ids in the heads would make the text of the payloads compress less well.
type Block []byte

const (
	codecPlain  = 1
	codecZstd   = 2
	codecSnappy = 3

	// BlockBytes is the most bytes that a block holds before compression. A block with only one message may be larger.
	BlockBytes = 64 << 10
	// TightBytes is the uncompressed size of a block at which Pack starts to use zstd. Pack compresses smaller blocks
	// with Snappy, which is faster but saves less.
	TightBytes = 16 << 10
	// BlockCount is the most envelopes that a block holds.
	BlockCount = 2048

	maxBlockBytes = MaxData + BlockBytes
	minCompressed = 512 // a smaller block is not compressed: the overhead would exceed the gain
)

// ErrMalformed is the error for bytes that are not a block.
var ErrMalformed = errors.New("malformed block")

// All goroutines share this zstd encoder, zstd decoder and pool of buffers. They are safe for concurrent use, and one
// call does not affect the next.
var (
	compressor   = newCompressor()
	decompressor = newDecompressor()
	scratch      = spare.Pool[packer]{New: func() *packer { return new(packer) }}
)

func newCompressor() *zstd.Encoder {
	enc, _ := zstd.NewWriter(nil,
		zstd.WithEncoderLevel(zstd.SpeedFastest),
		zstd.WithWindowSize(2*BlockBytes),
		zstd.WithEncoderCRC(false),
	)
	// The encoder creates its channels on first use, so use it once here. If the first use were inside a
	// testing/synctest test, the channels would belong to that test, and other tests could not use them.
	enc.EncodeAll([]byte{0}, nil)
	return enc
}

func newDecompressor() *zstd.Decoder {
	dec, _ := zstd.NewReader(nil,
		zstd.WithDecodeAllCapLimit(true),
		zstd.WithDecoderMaxMemory(maxBlockBytes),
		zstd.WithDecoderConcurrency(0),
	)
	return dec
}

type preamble struct {
	codec              byte
	count, heads, data int
	content            []byte
}

func (b Block) preamble() (preamble, error) {
	if len(b) == 0 {
		return preamble{}, ErrMalformed
	}
	if b[0] < codecPlain || b[0] > codecSnappy {
		return preamble{}, fmt.Errorf("%w: unknown codec %d", ErrMalformed, b[0])
	}
	r := wire.Reader{Rest: b[1:]}
	count := r.Uint()
	heads := r.Uint()
	data := r.Uint()
	if r.Bad || count == 0 || count > BlockCount || heads > BlockBytes || data > MaxData ||
		(count > 1 && heads+data > BlockBytes) {
		return preamble{}, ErrMalformed
	}
	return preamble{b[0], int(count), int(heads), int(data), r.Rest}, nil
}

// Count returns the number of envelopes in b, or 0 if it is malformed.
func (b Block) Count() int {
	p, _ := b.preamble()
	return p.count
}

// Size returns the bytes that b takes once decompressed, or 0 if it is malformed.
func (b Block) Size() int {
	p, _ := b.preamble()
	return p.heads + p.data
}
