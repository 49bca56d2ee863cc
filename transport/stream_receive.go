package transport

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/base/wire"
)

// pushEvery is how often receipts are pushed, at most.
const pushEvery = 20 * time.Millisecond

// A Watcher gathers what becomes of the messages that one lane has brought.
type Watcher interface {
	// Watch changes the lane. Zero ends the watch.
	Watch(lane uint64)
	// Take returns a receipt for what has changed before a position. It has no spans if nothing has.
	Take(before uint64) envelope.Receipt
}

// A receivingEnd takes batches from one stream, answers them, and pushes receipts.
type receivingEnd struct {
	*socket
	handler       *handler
	origin        string
	prepare       func(*envelope.Batch) error // may be nil
	progressEvery time.Duration
	idle          time.Duration
	ping          time.Duration // the silence after which it asks for a sign of life; zero: it never does

	timer    *time.Timer // closes the stream
	busy     atomic.Bool // with a frame
	leaving  atomic.Bool
	silent   atomic.Bool // the timer has fired
	received history
	last     envelope.Ack // what frameTaken stands for
	skew     time.Duration

	watcher Watcher
	news    atomic.Int32 // how often there has been some since the pusher last looked

	answering   iolock.Mutex // so that a receipt never comes before its batch's answer, or after another lane's
	lane, acked uint64
	receiptLane uint64
}

// run serves until the stream ends, and returns why it did.
func (e *receivingEnd) run() error {
	e.timer = time.AfterFunc(e.idle, func() { e.silent.Store(true); e.close() })
	e.watcher = e.handler.node.Watch(e.notify)
	ping := cmp.Or(e.ping, math.MaxInt64)
	pinger := time.AfterFunc(ping, func() { _ = e.write([]byte{framePing}) }) // the timer finds out
	defer func() {
		pinger.Stop()
		e.timer.Stop()
		e.watcher.Watch(0)
		e.close()
	}()
	for !e.leaving.Load() {
		kind, rest, err := e.next()
		if err != nil {
			return err
		}
		e.busy.Store(true)
		if err := e.serve(kind, rest); err != nil {
			e.handler.Logger.Debug("stream refused", "error", err)
			e.timer.Reset(lingerTimeout) // closing at once would reset the connection, and lose the answer
			if e.write(problemFrame(frameFatal, err)) == nil {
				for readErr := error(nil); readErr == nil; _, rest, readErr = e.next() {
					_, _ = io.Copy(io.Discard, rest)
				}
			}
			return err
		}
		e.busy.Store(false)
		e.timer.Reset(e.idle)
		pinger.Reset(ping)
	}
	return nil
}

// leave ends the stream, after the frame that is being served if it has all arrived.
func (e *receivingEnd) leave() {
	e.leaving.Store(true)
	if !e.busy.Load() {
		e.close()
	} else {
		time.AfterFunc(time.Second, e.close)
	}
}

func problemFrame(kind byte, err error) []byte {
	text := err.Error()
	return append(wire.Uints([]byte{kind}, uint64(statusOf(err))), text[:min(len(text), 4<<10)]...)
}

// serve deals with one frame. After an error the stream cannot go on.
func (e *receivingEnd) serve(kind byte, rest io.Reader) error {
	began := time.Now()
	u := &upload{account: account{budget: e.handler.budget}}
	defer u.release()
	e.timer.Reset(stallTimeout)
	if kind&wantsProgress != 0 {
		if err := e.write([]byte{frameProgress}); err != nil {
			return err
		}
	}
	body, err := e.readBody(
		u,
		kind,
		&frameBody{end: e, rest: rest, deadline: began.Add(stallTimeout), progressAt: began},
	)
	if err != nil || kind == frameProgress {
		return err
	}
	b, err := readBatch(&wire.Reader{Rest: body})
	if err != nil {
		return refusal{http.StatusBadRequest, err}
	}
	// A batch that waited behind others has taken longer to arrive, which is no difference of clocks.
	b.Skew -= time.Since(began)
	if b.After != (envelope.Mark{}) {
		b.Skew = min(b.Skew, e.skew)
	}
	e.skew = b.Skew
	e.timer.Stop()

	if b.To.Lane != e.lane {
		e.answering.Lock()
		e.lane = b.To.Lane
		e.acked = 0
		e.watcher.Watch(e.lane)
		e.answering.Unlock()
	}
	if e.prepare != nil {
		if err := e.prepare(b); err != nil {
			return err
		}
	}
	ack, err := e.handler.receive(u, b, e.origin)
	u.release()
	e.timer.Reset(writeTimeout)
	if err != nil {
		e.handler.Logger.Debug("batch refused", "error", err)
		return e.write(problemFrame(frameProblem, err))
	}
	return e.answer(b, &ack)
}

// readBody returns a frame's body, checked and inflated.
func (e *receivingEnd) readBody(u *upload, kind byte, src *frameBody) (body []byte, err error) {
	head := []byte{kind}
	size := int64(-1)
	most := limit{maxSmallBody, "a small batch"}
	switch kind &^ wantsProgress {
	case frameBatch:
		n, err := binary.ReadUvarint(src)
		if err != nil {
			return nil, refusal{http.StatusBadRequest, errBadFrame}
		}
		head = wire.Uints(head, n)
		size = int64(min(n, maxLinkBytes)) + 4
		most = limit{maxLinkBytes, "a link request"}
	case frameSmallBatch, frameProgress:
	default:
		return nil, refusal{http.StatusBadRequest, fmt.Errorf("%w: its kind is %d", errBadFrame, kind)}
	}
	body, err = u.readAll(src, size, most)
	if size >= 0 && int64(len(u.buf)) > size {
		return nil, refusal{http.StatusBadRequest, fmt.Errorf("%w: it is longer than it says", errBadFrame)}
	} else if err != nil {
		return nil, err
	}
	body, err = e.verify(head, body)
	if err == nil && kind&^wantsProgress == frameSmallBatch {
		body, err = e.received.inflate(body)
		u.recycle()
	}
	if err != nil {
		return nil, refusal{http.StatusBadRequest, err}
	}
	return body, nil
}

func (e *receivingEnd) answer(b *envelope.Batch, ack *envelope.Ack) error {
	e.answering.Lock()
	defer e.answering.Unlock()
	frame := []byte{frameTaken}
	last := &e.last
	if !ack.Taken || ack.Receipts != nil || ack.Receiver != last.Receiver || ack.Previous != last.Previous ||
		ack.Since != last.Since || ack.Group != last.Group || (ack.Skew-last.Skew).Abs() > time.Second {
		frame = appendAck([]byte{frameAck}, ack)
	} else {
		ack.Skew = last.Skew
	}
	e.last = afterBatch(*ack, b)
	e.acked = e.last.Previous.Position
	defer e.notify()
	return e.write(frame)
}

// notify has receipts pushed soon. It never blocks.
func (e *receivingEnd) notify() {
	if e.news.Add(1) > 1 {
		return
	}
	go func() {
		for seen := e.news.Load(); seen > 0; seen = e.news.Add(-seen) {
			if e.push() {
				time.Sleep(pushEvery)
				e.news.Add(1) // there may be more than one receipt holds
			}
		}
	}()
}

// push reports whether it sent a receipt.
func (e *receivingEnd) push() bool {
	e.answering.Lock()
	defer e.answering.Unlock()
	receipt := e.watcher.Take(e.acked)
	if len(receipt.Spans) == 0 {
		return false
	}
	if receipt.Lane == e.receiptLane {
		receipt.Lane = 0
	}
	e.receiptLane = e.lane
	stuck := time.AfterFunc(writeTimeout, e.close)
	defer stuck.Stop()
	return e.write(appendLinkReceipt([]byte{frameReceipt}, &receipt)) == nil
}

// A frameBody reads a frame as an upload reads a body: it cuts a slow sender, and reports progress.
type frameBody struct {
	end        *receivingEnd
	rest       io.Reader
	stepper    stepper
	deadline   time.Time
	progressAt time.Time
}

func (b *frameBody) ReadByte() (byte, error) {
	var one [1]byte
	_, err := io.ReadFull(b.rest, one[:])
	return one[0], err
}

func (b *frameBody) Read(p []byte) (int, error) {
	e := b.end
	n, err := b.rest.Read(p[:min(len(p), b.stepper.next(4*e.progressEvery))])
	if err == io.EOF { //nolint:errorlint // a wrapped one is the connection's end, and not the frame's
		return n, err
	} else if err != nil {
		return n, refusal{http.StatusBadRequest, errors.New("the frame broke off: " + err.Error())}
	}
	now := time.Now()
	left := min(b.deadline.Sub(now)+atFloorRate(n), stallTimeout)
	b.deadline = now.Add(left)
	e.timer.Reset(left)
	if now.Sub(b.progressAt) >= e.progressEvery {
		b.progressAt = now
		err = e.write([]byte{frameProgress})
	}
	return n, err
}
