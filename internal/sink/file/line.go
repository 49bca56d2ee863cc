package file

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"

	"github.com/relay/relay/envelope"
)

// A line in a file is an envelope's JSON with one more field, "mark". The field has these bytes, in unpadded URL
// base64:
//
//	lane      8 bytes, little-endian
//	hash      8 bytes
//	position  uvarint
//	a byte 1, on the first line of a run
//
// A run is a group of lines that share one fsync. All lines before a run were synced before the run began.
const (
	lineOpening = `{"id":"`
	markOpening = `,"mark":"`
	markClosing = "\"}\n"

	maxMarkBytes = 8 + 8 + binary.MaxVarintLen64 + 1
	maxMarkField = len(markOpening) + maxMarkBytes*4/3 + len(markClosing)
)

func appendMarkedLine(dst []byte, r *envelope.Record, beginsRun bool) []byte {
	var space [maxMarkBytes]byte
	mark := binary.LittleEndian.AppendUint64(space[:0], r.Mark.Lane)
	mark = binary.LittleEndian.AppendUint64(mark, r.Mark.Hash)
	mark = binary.AppendUvarint(mark, r.Mark.Position)
	if beginsRun {
		mark = append(mark, 1)
	}

	dst = r.AppendJSON(dst)
	dst = append(dst[:len(dst)-len("}")], markOpening...)
	return append(base64.RawURLEncoding.AppendEncode(dst, mark), markClosing...)
}

// parseMark reads the mark from the last bytes of a line. ok is false if the line has no valid mark.
func parseMark(ending []byte) (mark envelope.Mark, beginsRun, ok bool) {
	ending, closed := bytes.CutSuffix(ending, []byte(markClosing))
	at := bytes.LastIndex(ending, []byte(markOpening))
	if !closed || at < 0 {
		return mark, false, false
	}
	b, err := base64.RawURLEncoding.AppendDecode(nil, ending[at+len(markOpening):])
	if err != nil || len(b) <= 16 {
		return mark, false, false
	}
	position, n := binary.Uvarint(b[16:])
	if n <= 0 {
		return mark, false, false
	}

	mark = envelope.Mark{
		Lane:     binary.LittleEndian.Uint64(b),
		Position: position,
		Hash:     binary.LittleEndian.Uint64(b[8:]),
	}
	flag := string(b[16+n:])
	return mark, flag == "\x01", flag == "\x01" || flag == ""
}
