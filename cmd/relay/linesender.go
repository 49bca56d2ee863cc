package main

import (
	"context"
	"errors"
	"fmt"
	"io"
)

// A lineSender sends lines in their order while the next are read. Whatever stops it, the lines up
// to some point have been sent, and none after it.
type lineSender struct {
	*producer
	arrays   bool // the input may be one JSON array, whose elements then stand for lines
	numbered bool // the ids are made of the lines' numbers
	progress func(offset int64)

	unit      string // "line" or "element"
	limit     int    // on a request's bytes, once the relay has refused a larger one; zero: none
	sent      int    // messages
	lastSent  int    // the last line known to be stored
	lastDoubt int    // the last line that may be
}

func (s *lineSender) send(ctx context.Context, input io.Reader, parse lineParser) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := &lineReader{ctx: ctx, input: input, parse: parse, arrays: s.arrays, outbox: make(chan *batch, 1)}
	read := make(chan error, 1)
	go func() { read <- r.run() }()
	for {
		select {
		case <-ctx.Done():
			return errInterrupted
		case b, more := <-r.outbox:
			if ctx.Err() != nil { // the reader may have dropped a batch
				return errInterrupted
			}
			if !more {
				return <-read
			}
			s.unit = b.unit
			if err := s.sendBatch(ctx, b.body, b.spans); err != nil {
				return err
			}
			s.progress(b.offset)
			b.recycle()
		}
	}
}

// sendBatch halves its requests while they are refused. That both fits them to the relay's limits,
// and closes in on a line that it will not take.
func (s *lineSender) sendBatch(ctx context.Context, body []byte, spans []lineSpan) error {
	for len(spans) > 0 {
		count, bytes := s.fit(spans)
		last := spans[count-1].number
		err := s.post(ctx, body[:bytes], count)
		if s.inDoubt {
			s.lastDoubt = max(s.lastDoubt, last)
		}
		switch {
		case err == nil:
			s.sent += count
			s.lastSent = last
			body = body[bytes:]
			spans = spans[count:]
		case !refusedContent(err):
			return err
		case count == 1:
			return fmt.Errorf("%s %d: %w", s.unit, last, err)
		default:
			s.limit = bytes / 2
		}
	}
	return nil
}

// fit returns how many of the messages go in the next request, which is at least one, and their size.
func (s *lineSender) fit(spans []lineSpan) (count, bytes int) {
	for _, span := range spans {
		if count > 0 && s.limit > 0 && bytes+span.bytes > s.limit {
			break
		}
		count++
		bytes += span.bytes
	}
	return count, bytes
}

// account says, after a failure, where to go on from.
func (s *lineSender) account() error {
	text := "nothing was sent"
	if s.sent > 0 {
		advice := fmt.Sprintf("go on from %s %d", s.unit, s.lastSent+1)
		if s.numbered { // the rest alone would get the ids of the first lines
			advice = "send the whole input again under the same --id, and dedupe will drop those"
		}
		text = fmt.Sprintf("sent %s, up to %s %d; %s", counted(s.sent, "message"), s.unit, s.lastSent, advice)
	}
	if s.lastDoubt > s.lastSent {
		text += fmt.Sprintf(", though %ss up to %d went unacknowledged and may have been stored", s.unit, s.lastDoubt)
	}
	return errors.New(text)
}
