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
	// readBytes is the most input that is read at once.
	readBytes = 256 << 10
	// batchBytes is the size at which a batch is full, and takes no more lines.
	batchBytes = 1 << 20
	// maxLineBytes is the longest line that is accepted. It leaves room for the largest payload in base64.
	maxLineBytes = 2 * envelope.MaxData
)

var errTooLong = fmt.Errorf("it is longer than %s, and no message can be", size(maxLineBytes))

// A batch holds the messages from consecutive lines of input, encoded as the body of a request to /v1/batch.
type batch struct {
	body   []byte
	spans  []lineSpan // the line number and size of each message, in order
	unit   string     // what the numbers in spans refer to: "line", or "element" of an array
	offset int64      // how many bytes of input had been read when the batch went to the lineSender
}

// spareBatches keeps batches that have been sent, so that their memory is used again.
var spareBatches = sync.Pool{New: func() any { return new(batch) }}

func (b *batch) recycle() {
	b.body = b.body[:0]
	b.spans = b.spans[:0]
	spareBatches.Put(b)
}

// A lineSpan describes one message of a batch. number is the message's line number in the input, or its element number
// if the input is a JSON array. bytes is the message's size in the batch's body.
type lineSpan struct{ number, bytes int }

// A lineReader turns input into batches for a lineSender.
//
// A read of the input may block for a long time. So before each read, the lineReader offers its unfinished batch to the
// sender. If the sender has not taken the batch when the read returns, the lineReader takes the batch back and adds
// more lines. So slow input is sent without delay, and fast input makes large batches.
type lineReader struct {
	ctx    context.Context
	input  io.Reader
	parse  lineParser
	arrays bool        // whether the input may be one JSON array
	ready  chan *batch // carries batches to the lineSender; holds at most one batch

	unit   string // what the input consists of: "line", or "element" for a JSON array
	open   *batch // the batch that is being filled
	full   bool   // whether the last batch that was offered to the lineSender had reached batchBytes
	offset int64  // how many bytes of input have been read
}

// run reads to the end of the input, or to its first bad line, and then closes the channel of batches.
func (r *lineReader) run() error {
	defer close(r.ready)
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
	// If the input is several files joined together, each of them may begin with a byte order mark.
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

// Read reads from r.input. This is the only place where the lineReader waits for input. So Read first offers the
// unfinished batch to the sender, and the lines that are already read are not delayed.
func (r *lineReader) Read(p []byte) (int, error) {
	r.handOver()
	if r.ctx.Err() != nil {
		return 0, errInterrupted
	}
	n, err := r.input.Read(p)
	r.offset += int64(n)
	if !r.full {
		select {
		case waiting := <-r.ready:
			r.open.recycle()
			r.open = waiting
		default:
		}
	}
	return n, err
}

// handOver offers the batch that is being filled to the lineSender, and starts a new batch. It does nothing if the
// batch is empty.
func (r *lineReader) handOver() {
	if len(r.open.spans) == 0 {
		return
	}
	r.open.unit = r.unit
	r.open.offset = r.offset
	r.full = len(r.open.body) >= batchBytes
	select {
	case r.ready <- r.open:
	case <-r.ctx.Done():
	}
	r.open = spareBatches.Get().(*batch)
}

// decodeText converts input in UTF-16, which Windows PowerShell writes, to UTF-8. Other input is unchanged.
func decodeText(input *bufio.Reader) *bufio.Reader {
	if first, _ := input.Peek(1); len(first) == 0 || first[0] < 0xfe {
		return input
	}
	return bufio.NewReader(transform.NewReader(input, unicode.BOMOverride(transform.Nop)))
}

// readLine returns the next line, with its line break. The bytes are valid until the next call.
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
