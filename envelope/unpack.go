package envelope

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/klauspost/compress/snappy"

	"github.com/relay/relay/internal/base/wire"
)

// slack is the number of spare bytes at the end of the buffer into which a block is decompressed. The spare bytes let
// zstd copy with vector instructions, which may write past the end of the content.
const slack = 64

// Unpack appends b's envelopes to dst. The envelopes may point into b, so b must not change afterwards. Unpack checks
// the encoding only: call Validate on envelopes from an untrusted sender.
func (b Block) Unpack(dst []Envelope) ([]Envelope, error) { return new(Unpacker).unpack(dst, b) }

// An Unpacker unpacks one block after another into the same memory. Its zero value is ready to use.
type Unpacker struct {
	envelopes []Envelope
	memory    []byte // backs the envelopes' payloads and strings
}

// Unpack returns b's envelopes. The envelopes, with their strings and payloads, are valid only until the next call.
func (u *Unpacker) Unpack(b Block) ([]Envelope, error) {
	u.memory = u.memory[:0]
	return u.UnpackMore(b)
}

// UnpackMore works like Unpack, but does not overwrite the strings and payloads from earlier calls. The next call
// reuses the returned slice, but copies of the envelopes stay valid until Reset.
func (u *Unpacker) UnpackMore(b Block) (_ []Envelope, err error) {
	// Clear the leftover envelopes of an earlier call, which would keep their block in memory.
	clear(u.envelopes[min(b.Count(), len(u.envelopes)):])
	u.envelopes, err = u.unpack(u.envelopes[:0], b)
	return u.envelopes, err
}

// Reset makes all unpacked envelopes invalid, and reuses their memory. Memory over 4
// MiB is freed instead, because only a rare large message needs so much.
func (u *Unpacker) Reset() {
	clear(u.envelopes)
	u.memory = u.memory[:0]
	if cap(u.memory) > 4<<20 {
		*u = Unpacker{}
	}
}

// take returns an empty slice with room for n bytes.
func (u *Unpacker) take(n int) []byte {
	if cap(u.memory)-len(u.memory) < n {
		// Envelopes that were unpacked earlier still point into the old buffer, so they stay valid.
		u.memory = make([]byte, 0, n+n/16+2*len(u.memory))
	}
	start := len(u.memory)
	u.memory = u.memory[:start+n]
	return u.memory[start:start:len(u.memory)]
}

func (u *Unpacker) unpack(dst []Envelope, b Block) ([]Envelope, error) {
	p, err := b.preamble()
	if err != nil {
		return dst, err
	}
	content := p.content
	room := uuidText * p.count
	if p.codec != codecPlain {
		room += p.heads + p.data + slack
	}
	memory := u.take(room)
	if p.codec != codecPlain {
		content, err = p.decompress(memory[uuidText*p.count : uuidText*p.count])
		if err != nil {
			return dst, fmt.Errorf("%w: %w", ErrMalformed, err)
		}
	}
	if len(content) != p.heads+p.data {
		return dst, ErrMalformed
	}

	d := headDecoder{
		heads: wire.Reader{Rest: content[:p.heads]},
		data:  wire.Reader{Rest: content[p.heads:]},
		ids:   memory[:uuidText*p.count],
	}
	out := slices.Grow(dst, p.count)[:len(dst)+p.count]
	previous := &none
	for i := len(dst); i < len(out); i++ {
		d.decode(&out[i], previous)
		previous = &out[i]
	}
	if !d.heads.Done() || !d.data.Done() {
		return dst, ErrMalformed
	}
	return out, nil
}

// decompress appends a compressed block's content to dst.
func (p preamble) decompress(dst []byte) ([]byte, error) {
	start := len(dst)
	size := p.heads + p.data
	dst = slices.Grow(dst, size+slack)
	if p.codec == codecZstd {
		content, err := decompressor.DecodeAll(p.content, dst[start:start:start+size+slack])
		if err != nil || len(content) != size {
			return dst, cmp.Or(err, errLength)
		}
		// zstd usually decompresses straight into the end of dst, and then this append only extends the slice. It is
		// needed for the case where zstd has allocated another buffer.
		return append(dst, content...), nil
	}
	if n, err := snappy.DecodedLen(p.content); err != nil || n != size {
		return dst, snappy.ErrCorrupt
	}
	_, err := snappy.Decode(dst[start:start+size], p.content)
	return dst[:start+size], err
}

var errLength = errors.New("its content is not of the length that it states")

// Plain returns b without its compression. A malformed block is returned unchanged.
func (b Block) Plain() Block {
	p, err := b.preamble()
	if err != nil || p.codec == codecPlain {
		return b
	}
	plain, err := p.decompress(wire.Uints([]byte{codecPlain}, uint64(p.count), uint64(p.heads), uint64(p.data)))
	if err != nil {
		return b
	}
	return plain
}

// Loose reports whether b is uncompressed, although it has a size at which Pack tries Snappy compression.
func (b Block) Loose() bool {
	size := b.Size()
	return size >= minCompressed && size <= TightBytes && b[0] == codecPlain
}
