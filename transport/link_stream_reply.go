package transport

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/coder/websocket"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
)

// A replyReader reads what a stream's receiver sends.
type replyReader struct {
	stream *stream
	socket *socket

	last        envelope.Ack // the latest acknowledgement, with Previous moved past its batch: see afterBatch
	lastAt      time.Time    // when the latest acknowledgement arrived
	lane        uint64       // the lane of the latest batch that was answered
	receiptLane uint64       // the lane of the latest receipt
}

// read waits for one frame, and handles it. An error says why the stream has ended.
func (r *replyReader) read() error {
	kind, rest, err := r.socket.next()
	var frame []byte
	if err == nil {
		frame, err = io.ReadAll(io.LimitReader(rest, maxReplyBytes+1))
	}
	switch {
	case websocket.CloseStatus(err) == websocket.StatusMessageTooBig:
		return errStreamTooBig
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || websocket.CloseStatus(err) != -1:
		return errStreamClosed
	case err != nil:
		return err
	case len(frame) > maxReplyBytes:
		return fmt.Errorf("bad answer on the stream: a frame is over %d bytes", maxReplyBytes)
	}
	frame, err = r.socket.verify([]byte{kind}, frame)
	if err == nil {
		err = r.take(kind, &wire.Reader{Rest: frame})
	}
	if _, refused := errors.AsType[*Problem](err); err == nil || refused {
		return err
	}
	r.stream.heard(false, false)
	return fmt.Errorf("bad answer on the stream: %w", err)
}

func (r *replyReader) take(kind byte, body *wire.Reader) error {
	switch kind {
	case frameProgress:
		r.stream.heard(false, true)
		return nil
	case framePing:
		r.stream.heard(false, false)
		return r.socket.write([]byte{frameProgress})
	case frameReceipt:
		return r.takeReceipt(body)
	case frameProblem, frameFatal:
		status := int(body.UpTo(999))
		p := &Problem{Title: http.StatusText(status), Status: status, Detail: oneLine(string(body.Rest), 1000)}
		if kind == frameFatal {
			r.stream.heard(false, false)
			return p
		}
		if c := r.stream.heard(true, false); c != nil {
			r.stream.owner.answered(c, envelope.Ack{}, refusedWith(p, 0))
			return nil
		}
	case frameAck, frameTaken:
		if sent := r.stream.first(); sent != nil {
			return r.takeAck(kind, body, sent)
		}
	}
	return errBadFrame
}

func (r *replyReader) takeAck(kind byte, body *wire.Reader, sent *envelope.Batch) (err error) {
	ack := r.last
	if kind == frameAck {
		ack, err = readAck(body, sent)
	} else {
		ack.Taken = true
		ack.Age += time.Since(r.lastAt)
		if r.lastAt.IsZero() || !body.Done() {
			err = errBadFrame
		}
	}
	if err != nil {
		return err
	}
	r.last = afterBatch(ack, sent)
	r.lastAt = time.Now()
	r.lane = sent.To.Lane
	r.stream.owner.answered(r.stream.heard(true, false), ack, nil)
	return nil
}

// afterBatch returns the acknowledgement a of the batch b, without receipts, and with Previous moved to the end of b if
// b was stored. Both ends of a stream keep this value. If the next answer is a frameTaken, which has no body, this
// value supplies its fields.
func afterBatch(a envelope.Ack, b *envelope.Batch) envelope.Ack {
	a.Receipts = nil
	if a.Taken && !b.Empty() {
		a.Previous = b.To
	}
	return a
}

func (r *replyReader) takeReceipt(body *wire.Reader) error {
	receipt := readLinkReceipt(body)
	if receipt.Lane == 0 {
		receipt.Lane = r.receiptLane
	}
	switch {
	case !body.Done():
		return errBadFrame
	case r.lastAt.IsZero() || receipt.Lane != r.lane || receipt.End() > r.last.Previous.Position:
		return errForeignReceipt
	}
	r.receiptLane = receipt.Lane
	r.stream.heard(false, false)
	r.stream.owner.pushed(r.last.Receiver, receipt)
	return nil
}
