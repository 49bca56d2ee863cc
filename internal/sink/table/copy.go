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

// A copyReader encodes rows as they are read, so that the server works on the first meanwhile.
type copyReader struct {
	records []envelope.Record
	fields  bool // the table has that column
	buffer  []byte
	read    int // of buffer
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
	b = appendColumn(appendColumn(appendColumn(b, e.ID), e.Topic), e.Origin)
	b = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(b, 8), uint64(e.Time.UnixMicro()-postgresEpoch))
	b = appendColumn(appendNullable(appendNullable(b, e.Key), e.ContentType), e.Data)
	start := len(b) + len(copyNull)
	if r.fields {
		b = e.AppendOptions(append(append(b, copyNull...), jsonbVersion))
		if len(b) == start+1 {
			b = b[:start]
		} else {
			binary.BigEndian.PutUint32(b[start-len(copyNull):], uint32(len(b)-start))
		}
	}
	r.buffer = b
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
