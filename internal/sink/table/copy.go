package table

import (
	"encoding/binary"
	"io"

	"github.com/relay/relay/envelope"
)

// Postgres's binary COPY format. Numbers are big-endian.
//
//	header   the signature, 4 bytes of flags, 4 of extension length
//	a row    2 bytes: its columns; for each, 4 bytes of length (-1: NULL) and its value
//	trailer  2 bytes: -1
const (
	copyHeader  = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"
	copyNull    = "\xff\xff\xff\xff"
	copyTrailer = "\xff\xff"

	jsonbVersion  = 1
	postgresEpoch = 946_684_800_000_000 // 2000-01-01, in Unix microseconds
)

// A copyReader encodes rows only as they are read, so the server can work on the first rows while relay encodes the
// rest.
type copyReader struct {
	records []envelope.Record
	fields  bool // set if the table has the optional column "fields"
	buffer  []byte
	read    int // how many bytes of buffer have been read
}

func newCopyReader(records []envelope.Record, fields bool) *copyReader {
	return &copyReader{records: records, fields: fields, buffer: []byte(copyHeader)}
}

func (r *copyReader) Read(p []byte) (int, error) {
	if r.read == len(r.buffer) {
		r.buffer = r.buffer[:0]
		r.read = 0
	}
	for len(r.records) > 0 && r.read == 0 && len(r.buffer) <= len(p)/2 {
		r.appendRow(&r.records[0].Envelope)
		r.records = r.records[1:]
		if len(r.records) == 0 {
			r.buffer = append(r.buffer, copyTrailer...)
		}
	}
	if len(r.buffer) == 0 {
		return 0, io.EOF
	}
	n := copy(p, r.buffer[r.read:])
	r.read += n
	return n, nil
}

func (r *copyReader) appendRow(e *envelope.Envelope) {
	columns := uint16(7)
	if r.fields {
		columns++
	}
	b := binary.BigEndian.AppendUint16(r.buffer, columns)
	b = appendColumn(b, e.ID)
	b = appendColumn(b, e.Topic)
	b = appendColumn(b, e.Origin)
	b = binary.BigEndian.AppendUint32(b, 8) // the length of a timestamp
	b = binary.BigEndian.AppendUint64(b, uint64(e.Time.UnixMicro()-postgresEpoch))
	b = appendNullable(b, e.Key)
	b = appendNullable(b, e.ContentType)
	b = appendColumn(b, e.Data)
	if r.fields {
		b = appendFields(b, e)
	}
	r.buffer = b
}

// appendFields appends the message's optional fields as a jsonb column, or NULL if the message has none.
func appendFields(dst []byte, e *envelope.Envelope) []byte {
	lengthAt := len(dst)
	dst = append(dst, copyNull...)
	valueAt := len(dst)
	dst = e.AppendOptions(append(dst, jsonbVersion))
	if len(dst) == valueAt+1 {
		return dst[:valueAt]
	}
	binary.BigEndian.PutUint32(dst[lengthAt:], uint32(len(dst)-valueAt))
	return dst
}

func appendColumn[T string | []byte](dst []byte, value T) []byte {
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(value))), value...)
}

func appendNullable(dst []byte, value string) []byte {
	if value == "" {
		return append(dst, copyNull...)
	}
	return appendColumn(dst, value)
}
