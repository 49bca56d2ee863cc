package transport

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/base/wire"
)

// pushEvery is the shortest time between two pushed receipts on a stream.
const pushEvery = 20 * time.Millisecond

// A Watcher collects the changes in state of the messages that arrived on one lane.
type Watcher interface {
	// Watch sets the lane to watch. Lane zero ends the watch.
	Watch(lane uint64)
	// Take returns a receipt for the messages whose state has changed, among those that lie before the given position.
	// If no state has changed, the receipt's Spans is empty.
	Take(before uint64) envelope.Receipt
}

// A receivingEnd takes batches from one stream, answers them, and pushes receipts.
type receivingEnd struct {
	*socket
	handler       *handler
	origin        string        // the only origin that the sender's invite allows, or ""
	progressEvery time.Duration // how often to send frameProgress while a frame arrives
	idle          time.Duration // the stream is closed if no frame arrives for this long
	ping          time.Duration // a framePing is sent if no frame arrives for this long; zero means never
	called        func()        // handles a frameCall, and must not block; nil if that frame is not allowed

	timer    *time.Timer // closes the stream when it fires
	pinger   *time.Timer // sends a framePing when it fires
	busy     atomic.Bool // set while a frame is being read or handled
	leaving  atomic.Bool // if set, the stream must end after the current frame
	silent   atomic.Bool // set if the stream was closed because it timed out
	received history
	last     envelope.Ack  // the latest acknowledgement, with Previous moved past its batch: see afterBatch
	skew     time.Duration // how far this node's clock is ahead of the sender's, as the previous batch showed

	watcher Watcher
	news    atomic.Int32 // how many calls of notify the pushing goroutine has not handled yet

	// answering is locked while an acknowledgement or a receipt is written, to keep them in order. A receipt is never
	// sent before the acknowledgement of its batch, and never after an acknowledgement for another lane.
	answering   iolock.Mutex
	lane        uint64 // the lane of the latest batch
	acked       uint64 // the position up to which the latest batch's lane has been acknowledged
	receiptLane uint64 // the lane of the latest receipt
}

// start serves frames in the background until the stream ends, and then calls ended with the cause. It calls prepare
// with each batch before the node gets the batch. An error from prepare ends the stream.
func (e *receivingEnd) start(prepare func(*envelope.Batch) error, ended func(error)) {
	e.timer = time.AfterFunc(e.idle, func() {
		e.silent.Store(true)
		e.close()
	})
	e.watcher = e.handler.node.Watch(e.notify)
	// Ignore a ping that cannot be written: the stream then stays silent, and its idle timer ends it.
	e.pinger = time.AfterFunc(cmp.Or(e.ping, math.MaxInt64), func() { _ = e.write([]byte{framePing}) })

	eachFrame(func() error { return e.serveNext(prepare) }, func(cause error) {
		e.pinger.Stop()
		e.timer.Stop()
		e.watcher.Watch(0)
		e.close()
		ended(cause)
	})
}

// serveNext waits for one frame, and serves it. An error says why the stream must end. As in the HTTP server, a panic
// ends only this connection.
func (e *receivingEnd) serveNext(prepare func(*envelope.Batch) error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			e.handler.Logger.Error("panic while serving a stream", "error", cause, "stack", string(debug.Stack()))
			err = errStreamClosed
		}
	}()
	if e.leaving.Load() {
		return errStreamClosed
	}
	kind, rest, err := e.next()
	if err != nil {
		return err
	}
	e.busy.Store(true)
	if err := e.serve(kind, rest, prepare); err != nil {
		e.refuse(err, rest)
		return err
	}
	e.busy.Store(false)
	e.timer.Reset(e.idle)
	e.pinger.Reset(cmp.Or(e.ping, math.MaxInt64))
	return nil
}

// refuse sends the error that ends the stream. It then discards what the sender still writes, starting with rest,
// for up to lingerTimeout. Closing at once would reset the connection, and the sender would not get the error.
func (e *receivingEnd) refuse(cause error, rest io.Reader) {
	e.handler.Logger.Debug("stream refused", "error", cause)
	e.timer.Reset(lingerTimeout)
	err := e.write(problemFrame(frameFatal, cause))
	for err == nil {
		_, _ = io.Copy(io.Discard, rest)
		_, rest, err = e.next()
	}
}

// leave ends the stream. A frame that is being served gets one more second to finish.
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

// serve reads and answers one frame. After an error the stream must end.
func (e *receivingEnd) serve(kind byte, rest io.Reader, prepare func(*envelope.Batch) error) error {
	began := time.Now()
	u := &upload{account: account{budget: e.handler.budget}}
	defer u.free()
	e.timer.Reset(stallTimeout)
	if kind&wantsProgress != 0 {
		if err := e.write([]byte{frameProgress}); err != nil {
			return err
		}
	}

	src := &frameBody{end: e, rest: rest, deadline: began.Add(stallTimeout), progressAt: began}
	body, err := e.readBody(u, kind, src)
	if err != nil || kind == frameProgress {
		return err
	}
	if kind == frameCall {
		e.called()
		return nil
	}
	b, err := readBatch(&wire.Reader{Rest: body})
	if err != nil {
		return refusal{http.StatusBadRequest, err}
	}

	// Skew should be only the difference between the two nodes' clocks, so subtract the time spent reading the batch. A
	// batch with After set may also have waited behind earlier batches, for an unknown time. So such a batch may lower
	// the skew, but may not raise it.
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
	if err := prepare(b); err != nil {
		return err
	}

	ack, err := e.handler.receive(u, b, e.origin)
	u.free()
	e.timer.Reset(writeTimeout)
	if err != nil {
		e.handler.Logger.Debug("batch refused", "error", err)
		return e.write(problemFrame(frameProblem, err))
	}
	return e.answer(b, &ack)
}

// readBody reads a frame's body and verifies its checksum. It decompresses the body of a frameSmallBatch.
func (e *receivingEnd) readBody(u *upload, kind byte, src *frameBody) (body []byte, err error) {
	head := []byte{kind}
	size := int64(-1)
	most := limit{maxSmallBody, "a small batch"}
	switch plain := kind &^ wantsProgress; {
	case plain == frameBatch:
		n, err := binary.ReadUvarint(src)
		if err != nil {
			return nil, refusal{http.StatusBadRequest, errBadFrame}
		}
		head = wire.Uints(head, n)
		size = int64(min(n, maxLinkBytes)) + 4
		most = limit{maxLinkBytes, "a link request"}
	case plain == frameSmallBatch, plain == frameProgress, kind == frameCall && e.called != nil:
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

// answer acknowledges a batch. If the sender can derive this acknowledgement from the previous acknowledgement, answer
// sends only a frameTaken, which has no body.
func (e *receivingEnd) answer(b *envelope.Batch, ack *envelope.Ack) error {
	e.answering.Lock()
	defer e.answering.Unlock()

	last := &e.last
	sameReceiver := ack.Receiver == last.Receiver && ack.Since == last.Since && ack.Group == last.Group
	sameClock := (ack.Skew - last.Skew).Abs() <= time.Second
	frame := []byte{frameTaken}
	if !ack.Taken || ack.Receipts != nil || ack.Previous != last.Previous || !sameReceiver || !sameClock {
		frame = appendAck([]byte{frameAck}, ack)
	} else {
		ack.Skew = last.Skew
	}

	e.last = afterBatch(*ack, b)
	e.acked = e.last.Previous.Position
	defer e.notify()
	return e.write(frame)
}

// notify makes sure that a goroutine soon pushes any new receipts. It never blocks.
func (e *receivingEnd) notify() {
	if e.news.Add(1) > 1 {
		return
	}
	go func() {
		for seen := e.news.Load(); seen > 0; seen = e.news.Add(-seen) {
			if e.push() {
				time.Sleep(pushEvery)
				// Check for receipts again, because one receipt may not have covered every change.
				e.news.Add(1)
			}
		}
	}()
}

// push sends a receipt if any message's state has changed, and reports whether it sent one.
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

// A frameBody reads the body of one frame. It closes the stream if the sender is too slow, and otherwise sends
// frameProgress while the bytes arrive.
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
	if err == io.EOF { //nolint:errorlint // a bare EOF ends the frame; a wrapped EOF ends the connection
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
