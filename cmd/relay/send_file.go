package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"

	"github.com/schollz/progressbar/v3"

	"github.com/relay/relay/envelope"
)

// partsAtOnce is how many parts of a file go in one request. They share one sync.
const partsAtOnce = 8

// checkAs returns an error if other flags do not go with --as.
func (o *sendOptions) checkAs() error {
	t := &o.template
	switch {
	case o.lines || o.batch:
		return usagef("--as sends one file, so it does not go with --lines or --batch")
	case t.Key != "":
		return usagef("--as does not go with --key: the parts of a file have no key")
	}
	if err := envelope.CheckFileName(o.as); err != nil {
		return usagef("--as: %v", err)
	}
	return nil
}

// sendFile sends the input in parts, which a dir: sink joins. length is the input's size, or -1 if that is unknown.
func (a *app) sendFile(ctx context.Context, p *producer, o sendOptions, input io.Reader, length int64) error {
	bar := a.progressBar(length, progressbar.OptionShowBytes(true))
	p.notef = func(format string, args ...any) {
		_ = bar.Clear()
		a.notef(format, args...)
	}
	c := cutter{
		template: o.template,
		input:    bufio.NewReader(input),
		part:     envelope.Part{File: o.as, Transfer: cmp.Or(o.template.ID, envelope.NewID()), Size: max(length, 0)},
		hash:     sha256.New(),
		data:     make([]byte, envelope.PartBytes),
	}

	var err error
	for !c.ended && err == nil {
		var lines [][]byte
		lines, err = untilInterrupted(ctx, func() ([][]byte, error) { return c.lines(partsAtOnce) })
		if err == nil {
			err = postParts(ctx, p, lines)
			_ = bar.Set64(c.part.Offset)
		}
	}
	_ = bar.Clear()
	if err != nil {
		return fmt.Errorf("%w\nthe file is not sent whole, so it will not appear: send it again", err)
	}
	// The last part has the transfer's text as its id. A dir: sink takes that part only if the file is whole.
	return a.finishSend(ctx, p.endpoint, o, c.part.Transfer)
}

// postParts posts some lines in one request. If the relay refuses that for its size, each line goes alone.
func postParts(ctx context.Context, p *producer, lines [][]byte) error {
	err := p.post(ctx, bytes.Join(lines, nil), len(lines))
	if len(lines) == 1 || !refusedContent(err) {
		return err
	}
	for _, line := range lines {
		if err := p.post(ctx, line, 1); err != nil {
			return err
		}
	}
	return nil
}

// A cutter cuts an input into the messages of one transfer.
type cutter struct {
	template envelope.Envelope
	input    *bufio.Reader
	part     envelope.Part // describes the next part
	hash     hash.Hash
	data     []byte
	ended    bool
}

// lines returns the next parts as lines of a batch: n of them, or fewer at the end.
func (c *cutter) lines(n int) (lines [][]byte, err error) {
	for len(lines) < n && !c.ended {
		m, err := c.next()
		if err != nil {
			return nil, err
		}
		lines = append(lines, m.AppendBatchLine(nil))
	}
	return lines, nil
}

// next returns the next part. Its payload is valid until the next call.
func (c *cutter) next() (*envelope.Envelope, error) {
	n, err := io.ReadFull(c.input, c.data)
	if err == nil {
		_, err = c.input.Peek(1)
	}
	c.ended = errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	if err != nil && !c.ended {
		return nil, err
	}
	part := c.part
	c.part.Offset += int64(n)
	if end := c.part.Offset; part.Size > 0 && (end > part.Size || c.ended && end < part.Size) {
		return nil, errors.New("the file's size changed while it was read")
	}

	m := c.template
	m.Data = c.data[:n]
	c.hash.Write(m.Data)
	if c.ended {
		part.SHA256 = c.hash.Sum(nil)
	}
	m.ID = part.ID()
	if c.ended && part.Offset == 0 { // A file that fits one part is one plain message.
		part = envelope.Part{File: part.File}
		m.ContentType = cmp.Or(m.ContentType, contentType(m.Data))
	}
	m.Headers = append(part.Headers(), m.Headers...)
	return &m, errors.Join(envelope.SortHeaders(m.Headers), complete(&m))
}
