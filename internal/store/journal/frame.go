package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
)

// A segment is a run of frames, little-endian:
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
// The salt keeps a search for the next frame after damage from believing one inside a message.
const (
	magic      = "\xf7rly"
	headerSize = 37
)

type kind byte

const (
	kindEntry    kind = iota + 1
	kindTied          // an entry that counts only once the notes that end its commit are there
	kindNotes         // changes to the notes
	kindSnapshot      // the whole state; a segment begins with two copies
	kindSeal          // all before it was synced, so a flaw there is damage and not a torn write
	kindSummary       // what a finished segment holds; it counts only as the file's last frame
	kindIndex         // of a finished segment's tags; it counts only right before that
	kindForget        // the names of routes whose totals return to zero, each as a length and text
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type frame struct {
	kind     kind
	position uint64
	epoch    uint64
	count    uint32

	offset  int64
	payload []byte
}

func (f *frame) end() int64    { return f.offset + headerSize + int64(len(f.payload)) }
func (f *frame) isEntry() bool { return f.kind == kindEntry || f.kind == kindTied }

// appendFrame appends f with a payload of f.payload and then tail, and leaves out tail itself.
func appendFrame(dst []byte, salt uint32, f frame, tail []byte) []byte {
	le := binary.LittleEndian
	start := len(dst)
	dst = le.AppendUint32(append(dst, magic...), 0)
	dst = le.AppendUint32(dst, crc32.Update(crc32.Checksum(f.payload, castagnoli), castagnoli, tail))
	dst = le.AppendUint32(dst, uint32(len(f.payload)+len(tail)))
	dst = le.AppendUint64(le.AppendUint64(dst, f.position), f.epoch)
	dst = append(le.AppendUint32(dst, f.count), byte(f.kind))
	le.PutUint32(dst[start+4:], crc32.Update(salt, castagnoli, dst[start+8:]))
	return append(dst, f.payload...)
}

// A frameReader reads a segment's frames. Payloads stay valid until its buffers are released.
type frameReader struct {
	file   io.ReaderAt
	salt   uint32
	offset int64
	size   int64

	buffers  *Buffers // may be nil
	window   []byte
	windowAt int64
}

const readAhead = 128 << 10

// next returns the first sound frame at or after the offset, and io.EOF if there is none. Bytes
// between the offset and the frame are flawed.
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

// skipTo follows a place's hint, unless it is stale and would pass over the place.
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
	whole, err := r.view(at, size)
	if err != nil {
		return f, false, err
	}
	f = frame{kind(h[36]), le.Uint64(h[16:]), le.Uint64(h[24:]), le.Uint32(h[32:]), at, whole[headerSize:size:size]}
	if !f.isEntry() {
		f.count = 0 // any other would hide the records after it
	}
	return f, le.Uint32(h[8:]) == crc32.Checksum(f.payload, castagnoli), nil
}

// view returns at least n bytes from offset at. Bytes that the file has lost read as zeros.
func (r *frameReader) view(at, n int64) ([]byte, error) {
	if at < r.windowAt || at+n > r.windowAt+int64(len(r.window)) {
		window := r.buffers.take(max(n, min(readAhead, r.size-at)))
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
