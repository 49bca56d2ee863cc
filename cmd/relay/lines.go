package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/relay/relay/envelope"
)

const (
	// readBytes is the most input that is read at once, and batchBytes the size past which a batch
	// takes no more of it.
	readBytes  = 256 << 10
	batchBytes = 1 << 20
	// maxLineBytes leaves room for the largest payload in base64.
	maxLineBytes = 2 * envelope.MaxData
)

var errTooLong = fmt.Errorf("it is longer than %s, and no message can be", size(maxLineBytes))

// A batch is messages from consecutive lines, encoded for /v1/batch.
type batch struct {
	body   []byte
	spans  []lineSpan
	unit   string // what the spans number
	offset int64  // of the input that had been read by its end
}

// spareBatches are those that have been sent, for their memory.
var spareBatches = sync.Pool{New: func() any { return new(batch) }}

func (b *batch) recycle() {
	b.body = b.body[:0]
	b.spans = b.spans[:0]
	spareBatches.Put(b)
}

// A lineSpan ties a message to its line or array element in the input, and to its bytes in a batch.
type lineSpan struct{ number, bytes int }

// A lineReader turns input into batches. It hands over what it has before each read, so a slow pipe
// keeps no line waiting; and it takes that back to add to if the sender is still busy, so a fast
// one makes large batches.
type lineReader struct {
	ctx    context.Context
	input  io.Reader
	parse  lineParser
	arrays bool        // the input may be one JSON array
	outbox chan *batch // holds one

	unit   string // "line" or "element"
	open   *batch
	full   bool // the batch last put in the outbox takes no more
	offset int64
}

// run reads to the end of the input, or to its first bad line, and closes the outbox.
func (r *lineReader) run() error {
	defer close(r.outbox)
	defer r.handOver()
	r.open = spareBatches.Get().(*batch)
	text := decodeText(bufio.NewReaderSize(r, readBytes))
	if !r.arrays {
		return r.readLines(text, 1)
	}
	breaks, next, err := skipSpace(text)
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case err != nil:
		return err
	case next == '[':
		return r.readArray(text)
	}
	return r.readLines(text, 1+breaks)
}

func (r *lineReader) readLines(lines *bufio.Reader, first int) error {
	r.unit = "line"
	var m envelope.Envelope
	for number := first; ; number++ {
		line, err := readLine(lines)
		last := errors.Is(err, io.EOF)
		if err == nil || last {
			err = r.addLine(&m, line, number)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
		if last {
			return nil
		}
	}
}

func (r *lineReader) addLine(m *envelope.Envelope, line []byte, number int) error {
	line, ended := bytes.CutSuffix(line, []byte("\n"))
	// Each of several files that were joined may begin with a byte order mark.
	line = bytes.TrimPrefix(bytes.TrimRight(line, "\r"), []byte(byteOrderMark))
	switch {
	case len(bytes.TrimSpace(line)) == 0:
		return nil
	case number == 1 && !ended && bytes.ContainsRune(line, '\r'):
		return errors.New(`the lines end in CR alone: convert them, as with tr '\r' '\n'`)
	}
	return r.add(m, line, number)
}

func (r *lineReader) add(m *envelope.Envelope, text []byte, number int) error {
	if err := r.parse(m, text, number); err != nil {
		return err
	}
	if err := complete(m); err != nil {
		return err
	}
	b := r.open
	start := len(r.open.body)
	b.body = m.AppendBatchLine(b.body)
	b.spans = append(b.spans, lineSpan{number, len(b.body) - start})
	if len(b.body) >= batchBytes {
		r.handOver()
	}
	return nil
}

// Read is the only place where the reader can wait for its input.
func (r *lineReader) Read(p []byte) (int, error) {
	r.handOver()
	if r.ctx.Err() != nil {
		return 0, errInterrupted
	}
	n, err := r.input.Read(p)
	r.offset += int64(n)
	if !r.full {
		select {
		case waiting := <-r.outbox:
			r.open.recycle()
			r.open = waiting
		default:
		}
	}
	return n, err
}

func (r *lineReader) handOver() {
	if len(r.open.spans) == 0 {
		return
	}
	r.open.unit = r.unit
	r.open.offset = r.offset
	r.full = len(r.open.body) >= batchBytes
	select {
	case r.outbox <- r.open:
	case <-r.ctx.Done():
	}
	r.open = spareBatches.Get().(*batch)
}

// decodeText reads UTF-16, which is what Windows PowerShell saves, as UTF-8.
func decodeText(input *bufio.Reader) *bufio.Reader {
	if first, _ := input.Peek(1); len(first) == 0 || first[0] < 0xfe {
		return input
	}
	return bufio.NewReader(transform.NewReader(input, unicode.BOMOverride(transform.Nop)))
}

// readLine returns a line with its end. It is valid until the next call.
func readLine(lines *bufio.Reader) ([]byte, error) {
	line, err := lines.ReadSlice('\n')
	var long []byte
	for errors.Is(err, bufio.ErrBufferFull) {
		long = append(long, line...)
		if len(long) > maxLineBytes {
			return nil, errTooLong
		}
		line, err = lines.ReadSlice('\n')
	}
	if long != nil {
		line = append(long, line...)
	}
	return line, err
}
