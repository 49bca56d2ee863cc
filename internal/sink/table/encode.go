package table

import (
	"encoding/binary"
	"io"

	"github.com/relay/relay/envelope"
)

// Postgres's binary formats. Numbers are big-endian.
//
//	a value   4 bytes of length (-1: NULL), and its bytes
//	a COPY    the signature, 4 bytes of flags, 4 of extension length; the rows; 2 bytes: -1
//	a row     2 bytes: its columns; a value for each
//	an array  4 bytes each: dimensions, a flag for NULLs, the values' type, their count, the first index; the values
const (
	null        = "\xff\xff\xff\xff"
	copyHeader  = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"
	copyTrailer = "\xff\xff"

	jsonbVersion  = "\x01"              // a jsonb value is this byte, and then JSON text
	postgresEpoch = 946_684_800_000_000 // 2000-01-01, in Unix microseconds
)

// An encoder appends one field of a message, as a binary value.
type encoder func(dst []byte, e *envelope.Envelope) []byte

// encoders has the encoder for each column of postgres.Inbox that relay fills.
var encoders = map[string]encoder{
	"id":           func(dst []byte, e *envelope.Envelope) []byte { return appendValue(dst, e.ID) },
	"topic":        func(dst []byte, e *envelope.Envelope) []byte { return appendValue(dst, e.Topic) },
	"origin":       func(dst []byte, e *envelope.Envelope) []byte { return appendValue(dst, e.Origin) },
	"time":         appendTime,
	"key":          func(dst []byte, e *envelope.Envelope) []byte { return appendNullable(dst, e.Key) },
	"content_type": func(dst []byte, e *envelope.Envelope) []byte { return appendNullable(dst, e.ContentType) },
	"data":         func(dst []byte, e *envelope.Envelope) []byte { return appendValue(dst, e.Data) },
	"fields":       appendFields,
}

func appendValue[T string | []byte](dst []byte, value T) []byte {
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(value))), value...)
}

func appendNullable(dst []byte, value string) []byte {
	if value == "" {
		return append(dst, null...)
	}
	return appendValue(dst, value)
}

// appendTime appends the message's time. A column without a time zone reads this value as UTC.
func appendTime(dst []byte, e *envelope.Envelope) []byte {
	dst = binary.BigEndian.AppendUint32(dst, 8) // the length of a timestamp
	return binary.BigEndian.AppendUint64(dst, uint64(e.Time.UnixMicro()-postgresEpoch))
}

// appendFields appends the message's optional fields as JSON text, or NULL if the message has none.
func appendFields(dst []byte, e *envelope.Envelope) []byte {
	lengthAt := len(dst)
	valueAt := lengthAt + len(null)
	dst = e.AppendOptions(append(dst, null...))
	if len(dst) > valueAt {
		binary.BigEndian.PutUint32(dst[lengthAt:], uint32(len(dst)-valueAt))
	}
	return dst
}

// asJSONB turns an encoder of JSON text into an encoder for a jsonb column.
func asJSONB(encode encoder) encoder {
	return func(dst []byte, e *envelope.Envelope) []byte {
		// The text's value is written one byte late. Its length then moves back, which frees a byte for the version.
		at := len(dst)
		dst = encode(append(dst, 0), e)
		length := dst[at+1:][:len(null)]
		if string(length) == null {
			return append(dst[:at], null...)
		}
		binary.BigEndian.PutUint32(dst[at:], binary.BigEndian.Uint32(length)+1)
		copy(dst[at+len(null):], jsonbVersion)
		return dst
	}
}

// encodeArray returns one column's values for some records, as a binary array.
func encodeArray(c *column, records []envelope.Record) []byte {
	var array []byte
	for _, n := range []uint32{1, 1, c.sentAs, uint32(len(records)), 1} {
		array = binary.BigEndian.AppendUint32(array, n)
	}
	for i := range records {
		array = c.encode(array, &records[i].Envelope)
	}
	return array
}

// A copyReader is the input of a binary COPY. It encodes rows only as they are read, so the server can work on the
// first rows while relay encodes the rest.
type copyReader struct {
	columns []column
	records []envelope.Record
	buffer  []byte
	read    int // how many bytes of buffer have been read
}

func newCopyReader(columns []column, records []envelope.Record) *copyReader {
	return &copyReader{columns: columns, records: records, buffer: []byte(copyHeader)}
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
	row := binary.BigEndian.AppendUint16(r.buffer, uint16(len(r.columns)))
	for i := range r.columns {
		row = r.columns[i].encode(row, e)
	}
	r.buffer = row
}
