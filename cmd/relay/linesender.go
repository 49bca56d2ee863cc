package main

import (
	"context"
	"errors"
	"fmt"
	"io"
)

// A lineSender sends batches of lines in order, while a lineReader reads the next lines. It never skips a line. So
// after an error or an interrupt, the sent lines are the first lines of the input, with no gaps.
type lineSender struct {
	producer *producer
	arrays   bool               // whether the input may be one JSON array, whose elements then count as lines
	numbered bool               // whether the messages' ids are made from the line numbers
	progress func(offset int64) // called after each batch, with the number of input bytes read so far

	unit string // what error messages call a piece of input: "line", or "element" for a JSON array
	// limit is the largest size of a request, in bytes. It is zero, which means no limit, until the relay refuses a
	// request.
	limit    int
	sent     int // the number of messages that the relay has stored
	lastSent int // the line number of the last message that the relay has stored
	// lastDoubt is the number of the last line that was sent but got no clear answer. The relay may have stored that
	// line.
	lastDoubt int
}

func (s *lineSender) send(ctx context.Context, input io.Reader, parse lineParser) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := &lineReader{ctx: ctx, input: input, parse: parse, arrays: s.arrays, ready: make(chan *batch, 1)}
	read := make(chan error, 1)
	go func() { read <- r.run() }()

	for {
		select {
		case <-ctx.Done():
			return errInterrupted
		case b, more := <-r.ready:
			// Do not send this batch after an interrupt. The lineReader may have dropped an earlier batch, and lines
			// would then be skipped.
			if ctx.Err() != nil {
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

// sendBatch sends a batch in one or more requests. When the relay refuses a request for its size or content, the next
// request is half as large. So requests shrink until they fit the relay's limits, or until only the bad line is left.
func (s *lineSender) sendBatch(ctx context.Context, body []byte, spans []lineSpan) error {
	for len(spans) > 0 {
		count, bytes := s.fit(spans)
		last := spans[count-1].number
		err := s.producer.post(ctx, body[:bytes], count)
		if s.producer.inDoubt {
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

// fit returns how many messages go in the next request, and their size in bytes. The count is at least one.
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

// resumeAdvice returns an error that tells the user, after a failure, what was sent and where to continue.
func (s *lineSender) resumeAdvice() error {
	text := "nothing was sent"
	if s.sent > 0 {
		advice := fmt.Sprintf("go on from %s %d", s.unit, s.lastSent+1)
		// With --id, each message's id is made from its line number, so the user must send the whole input again. If
		// the user sent only the remaining lines, their numbers would restart at 1, and they would get ids that are
		// already used.
		if s.numbered {
			advice = "send the whole input again under the same --id, and dedupe will drop those"
		}
		text = fmt.Sprintf("sent %s, up to %s %d; %s", counted(s.sent, "message"), s.unit, s.lastSent, advice)
	}
	if s.lastDoubt > s.lastSent {
		text += fmt.Sprintf(", though %ss up to %d went unacknowledged and may have been stored", s.unit, s.lastDoubt)
	}
	return errors.New(text)
}
