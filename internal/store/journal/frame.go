package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
)

// A segment file is a sequence of frames. A frame has these fields, by byte offset, with little-endian numbers:
//
//	 0  magic     F7 'r' 'l' 'y'
//	 4  CRC-32C   of bytes 8 to 37, seeded with the segment's salt
//	 8  CRC-32C   of the payload
//	12  length    of the payload
//	16  position  of an entry's first record; in other frames, of the next record
//	24  epoch
//	32  count     of an entry's records
//	36  kind
//	37  payload
//
// After damage, a reader searches for the next frame. A message may contain bytes that look like a frame, but those
// bytes lack the segment's salt (a random number in the file's name), so the reader does not accept them.
const (
	magic      = "\xf7rly"
	headerSize = 37
)

type kind byte

const (
	kindEntry       kind = iota + 1
	kindAtomicEntry      // an entry that counts only if the notes frame at the end of its commit is there too
	kindNotes            // changes to the notes, the journal's small key-value map
	kindSnapshot         // the journal's whole state; a segment begins with two copies
	// kindSeal marks that all earlier bytes were synced. So a bad frame before this mark is damage, and not a write
	// that a crash interrupted.
	kindSeal
	kindSummary // a finished segment's Summary; valid only as the file's last frame
	kindIndex   // a finished segment's index of tags; valid only right before the summary
	// kindForget lists the destinations whose Totals return to zero. Each name is stored as its length, then its text.
	kindForget
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type frame struct {
	kind     kind
	position uint64
	epoch    uint64
	count    uint32

	offset  int64
	payload []byte
	unread  int64 // the size of the payload, if it was left unread: see frameReader.entriesOnly
}

func (f *frame) end() int64    { return f.offset + headerSize + int64(len(f.payload)) + f.unread }
func (f *frame) isEntry() bool { return f.kind == kindEntry || f.kind == kindAtomicEntry }

// appendFrame appends f's header and f.payload to dst. tail is the rest of the payload: the header's length and
// checksum include tail, but the caller must write tail itself, next. So a large body need not be copied.
func appendFrame(dst []byte, salt uint32, f frame, tail []byte) []byte {
	le := binary.LittleEndian
	start := len(dst)
	payloadSum := crc32.Update(crc32.Checksum(f.payload, castagnoli), castagnoli, tail)

	dst = append(dst, magic...)
	dst = le.AppendUint32(dst, 0) // The header's checksum is filled in below.
	dst = le.AppendUint32(dst, payloadSum)
	dst = le.AppendUint32(dst, uint32(len(f.payload)+len(tail)))
	dst = le.AppendUint64(dst, f.position)
	dst = le.AppendUint64(dst, f.epoch)
	dst = le.AppendUint32(dst, f.count)
	dst = append(dst, byte(f.kind))
	le.PutUint32(dst[start+4:], crc32.Update(salt, castagnoli, dst[start+8:]))
	return append(dst, f.payload...)
}

// A frameReader reads a segment's frames. Their payloads stay valid until the reader's Buffers are freed.
type frameReader struct {
	file   io.ReaderAt
	salt   uint32
	offset int64
	size   int64
	// entriesOnly, if set, leaves the payload of a large frame unread and unchecked, unless the frame is an entry. The
	// notes of thousands of sites take megabytes, and each of those sites may scan past them.
	entriesOnly bool

	buffers  *Buffers // the memory to read into; if nil, each read allocates
	window   []byte
	windowAt int64
}

const readAhead = 128 << 10

// next returns the first valid frame at or after the reader's offset, or io.EOF if there is no such frame. Any bytes
// that next skips to reach the frame are damaged, or were only partly written.
func (r *frameReader) next() (frame, error) {
	for at := r.offset; at+headerSize <= r.size; {
		f, ok, err := r.frameAt(at)
		if ok {
			r.offset = f.end()
		}
		if ok || err != nil {
			return f, err
		}
		ahead, err := r.view(at+1, int64(len(magic)))
		if err != nil {
			return frame{}, err
		}
		if i := bytes.IndexByte(ahead, magic[0]); i >= 0 {
			ahead = ahead[:i]
		}
		at += 1 + int64(len(ahead))
	}
	return frame{}, io.EOF
}

// skipTo moves the reader to p.Offset. The offset is only a hint, and may be out of date. So the reader does not move
// if there is no valid frame at the offset, or if the frame there lies after p.Position.
func (r *frameReader) skipTo(p Place) {
	if p.Offset <= 0 || p.Offset > r.size-headerSize {
		return
	}
	if f, ok, _ := r.frameAt(p.Offset); ok && f.position <= p.Position {
		r.offset = p.Offset
	}
}

func (r *frameReader) frameAt(at int64) (f frame, ok bool, err error) {
	le := binary.LittleEndian
	h, err := r.view(at, headerSize)
	if err != nil || string(h[:4]) != magic || le.Uint32(h[4:]) != crc32.Update(r.salt, castagnoli, h[8:headerSize]) {
		return f, false, err
	}

	size := headerSize + int64(le.Uint32(h[12:]))
	if at+size > r.size {
		return f, false, nil
	}
	f = frame{
		kind:     kind(h[36]),
		position: le.Uint64(h[16:]),
		epoch:    le.Uint64(h[24:]),
		count:    le.Uint32(h[32:]),
		offset:   at,
	}
	if !f.isEntry() {
		f.count = 0 // Only entries have records. A count here would make a scan skip the records that follow.
		if r.entriesOnly && size > readAhead {
			f.unread = size - headerSize
			return f, true, nil
		}
	}

	whole, err := r.view(at, size)
	if err != nil {
		return frame{}, false, err
	}
	f.payload = whole[headerSize:size:size]
	return f, le.Uint32(whole[8:]) == crc32.Checksum(f.payload, castagnoli), nil
}

// view returns at least n bytes of the file, starting at the offset at. If the file is too short, the missing bytes are
// zeros.
func (r *frameReader) view(at, n int64) ([]byte, error) {
	if at < r.windowAt || at+n > r.windowAt+int64(len(r.window)) {
		// Read past a large frame only as far as the next header, since the next frame is probably large too.
		window := r.buffers.take(max(n, min(max(readAhead, n+headerSize), r.size-at)))
		read, err := r.file.ReadAt(window, at)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		clear(window[read:])
		r.window = window
		r.windowAt = at
	}
	return r.window[at-r.windowAt:], nil
}

const trailerBytes = 4

// appendTrailed appends a frame that can be read backwards from its end. The last 4 bytes of the payload are the length
// of the whole frame, from which a reader finds the frame's start.
func appendTrailed(dst []byte, of Segment, k kind, payload []byte) []byte {
	trailer := binary.LittleEndian.AppendUint32(nil, uint32(headerSize+len(payload)+trailerBytes))
	dst = appendFrame(dst, of.salt, frame{kind: k, position: of.End, payload: payload}, trailer)
	return append(dst, trailer...)
}

// trailedFrame reads a frame backwards, given the file offset at which the frame ends. The frame's last bytes must give
// its length. ok is false if the frame is damaged, or is not of kind k.
func (r *frameReader) trailedFrame(end int64, k kind) (f frame, ok bool, err error) {
	if end < headerSize+trailerBytes {
		return f, false, nil
	}
	trailer, err := r.view(end-trailerBytes, trailerBytes)
	if err != nil {
		return f, false, err
	}
	length := int64(binary.LittleEndian.Uint32(trailer))
	if length < headerSize+trailerBytes || length > end {
		return f, false, nil
	}
	f, ok, err = r.frameAt(end - length)
	if !ok || f.kind != k || f.end() != end {
		return f, false, err
	}
	f.payload = f.payload[:len(f.payload)-trailerBytes]
	return f, true, nil
}
