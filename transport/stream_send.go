package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
)

const (
	// streamIdle is how long a stream stays open with nothing to send. A new TLS connection costs as
	// much as twenty messages.
	streamIdle = 15 * time.Minute
	// suspectAfter is the silence after which a NAT or a proxy may have dropped a stream.
	suspectAfter = 5 * time.Second
)

var (
	errStreamIdle    = errors.New("the stream was idle")
	errStreamDropped = errors.New("the stream was dropped while it was idle")
	errStreamClosed  = errors.New("the connection closed before the answer")
)

// An outgoing is one batch, from its start until its answer.
type outgoing struct {
	ctx     context.Context
	batch   *envelope.Batch
	done    func(envelope.Ack, error)
	aside   bool // its failure does not count against the peer
	retried bool // on a second stream
	sent    bool // some of it may have reached a receiver

	unwatch func() bool  // stops the watch on ctx
	probes  bool         // it asks for a sign of life
	writers atomic.Int32 // that are reading its blocks
}

// A stream is the sending end of one WebSocket. Its batches are written, and answered, in the order
// in which they were added. It ends at its first failure.
type stream struct {
	timeout time.Duration
	idle    time.Duration // with no call, after which it ends
	pinged  bool          // its receiver checks it, and each check begins idle anew
	// answered and pushed are called in the order of the receiver's frames, and ended once, after them.
	answered func(*outgoing, envelope.Ack, *SendError)
	pushed   func(receiver string, r envelope.Receipt)
	ended    func(ending)

	ctx  context.Context // ends with the stream, and has the cause
	stop context.CancelCauseFunc
	sent history // the writer's

	mu        sync.Mutex
	out       *socket     // nil until it is open
	writing   bool        // a goroutine is at it
	calls     []*outgoing // unanswered
	written   int         // how many of them have been begun
	timer     *time.Timer
	limit     error // what it means if the timer fires
	over      bool
	heardAt   time.Time     // zero until it is open
	reused    bool          // nothing has been heard since its calls began, though something had before
	handshake time.Duration // how long it took to open
	retiring  bool          // it ends with its last answer
}

// An ending is how a stream ended.
type ending struct {
	cause  error
	calls  []*outgoing // unanswered
	opened bool
	stale  bool // it seems to have been dead before those calls began
}

// start opens the stream in the background. Its first call may be nil.
func (s *stream) start(first *outgoing, open func(context.Context, func()) (*socket, error)) {
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	s.limit = stalled(s.timeout)
	if first != nil {
		s.add(first)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer = time.AfterFunc(s.timeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.stop(s.limit)
	})
	go func() {
		began := time.Now()
		sock, err := open(s.ctx, s.progress)
		if err == nil {
			sock.conn.wrote = s.wrote
			context.AfterFunc(s.ctx, sock.close)
			s.opened(sock, time.Since(began))
			err = (&replyReader{stream: s, socket: sock}).run()
		}
		s.stop(err)
		s.end()
	}()
}

func (s *stream) opened(sock *socket, took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.out = sock
	s.heardAt = time.Now()
	s.handshake = took
	s.arm()
	s.startWriter()
}

func (s *stream) end() {
	s.mu.Lock()
	e := ending{cause: context.Cause(s.ctx), calls: s.calls, opened: !s.heardAt.IsZero()}
	_, timedOut := errors.AsType[stalled](e.cause)
	e.stale = s.reused && !timedOut && !errors.Is(e.cause, context.Canceled)
	s.calls = nil
	s.over = true
	s.timer.Stop()
	s.mu.Unlock()
	for _, c := range e.calls {
		c.unwatch()
	}
	s.ended(e)
}

// add queues a call, and reports whether the stream could take it.
func (s *stream) add(c *outgoing) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.over || s.retiring || s.ctx.Err() != nil {
		return false
	}
	c.unwatch = context.AfterFunc(c.ctx, func() { s.stop(context.Canceled) })
	c.probes = false
	s.calls = append(s.calls, c)
	if len(s.calls) == 1 && !s.heardAt.IsZero() {
		s.reused = true
		s.arm()
		if time.Since(s.heardAt) >= suspectAfter && !s.pinged {
			c.probes = true
			s.limit = errStreamDropped
			s.timer.Reset(min(2*s.handshake+time.Second/2, s.timeout))
		}
	}
	s.startWriter()
	return true
}

// retire ends the stream once its calls are answered.
func (s *stream) retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retiring = true
	if len(s.calls) == 0 {
		s.stop(errStreamIdle)
	}
}

// arm sets the timer for what the stream now waits for. The caller holds s.mu.
func (s *stream) arm() {
	switch {
	case s.over:
	case len(s.calls) > 0:
		s.limit = stalled(s.timeout)
		s.timer.Reset(s.timeout)
	case s.retiring:
		s.stop(errStreamIdle)
	default:
		s.limit = errStreamIdle
		s.timer.Reset(s.idle)
	}
}

// progress is for a step of the handshake.
func (s *stream) progress() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.over && s.heardAt.IsZero() {
		s.timer.Reset(s.timeout)
	}
}

// wrote counts as progress only for the first unanswered batch, or new batches that vanish into a
// dead connection's buffers would put the timeout off for ever.
func (s *stream) wrote() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.written == 1 && !errors.Is(s.limit, errStreamDropped) {
		s.arm()
	}
}

// heard notes a frame from the receiver, and takes off the call that it answers, if it is an answer.
func (s *stream) heard(answers, progress bool) (c *outgoing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if answers && s.written > 0 {
		c = s.calls[0]
		s.calls[0] = nil
		s.calls = s.calls[1:]
		s.written--
		c.unwatch()
	}
	s.heardAt = time.Now()
	s.reused = false
	if answers || progress || errors.Is(s.limit, errStreamDropped) || (s.pinged && len(s.calls) == 0) {
		s.arm()
	}
	return c
}

// first returns the batch that the next answer is for, or nil.
func (s *stream) first() *envelope.Batch {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.written == 0 {
		return nil
	}
	return s.calls[0].batch
}

// startWriter has the calls written, so that an idle stream needs no goroutine for it. The caller holds s.mu.
func (s *stream) startWriter() {
	if s.out != nil && !s.writing && s.written < len(s.calls) {
		s.writing = true
		go s.write()
	}
}

func (s *stream) write() {
	for {
		s.mu.Lock()
		s.writing = s.written < len(s.calls)
		if !s.writing {
			s.mu.Unlock()
			return
		}
		c := s.calls[s.written]
		flags := byte(0)
		c.sent = true
		s.written++
		if c.probes {
			flags = wantsProgress
		}
		c.writers.Add(1)
		s.mu.Unlock()
		err := s.out.write(batchFrame(c.batch, flags, &s.sent)...)
		c.writers.Add(-1)
		if err != nil {
			return // the reader finds out why, or the timer does
		}
	}
}

// batchFrame returns a batch's frame in parts. A large batch's blocks cross as they are. So does
// a lone query among large batches, which is not worth a deflater's megabyte.
func batchFrame(b *envelope.Batch, flags byte, sent *history) [][]byte {
	plain, small := plainBlocks(b.Blocks)
	wasQuiet := sent.quiet
	sent.quiet = small
	if small && (wasQuiet || len(plain) > 0) {
		if body := bytes.Join(batchParts(nil, b, plain), nil); len(body) <= maxSmallBody/2 {
			return [][]byte{sent.deflate([]byte{frameSmallBatch | flags}, body)}
		}
	}
	parts := batchParts(nil, b, b.Blocks)
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	parts[0] = append(wire.Uints([]byte{frameBatch | flags}, uint64(size)), parts[0]...)
	return parts
}

func plainBlocks(blocks []envelope.Block) (plain []envelope.Block, small bool) {
	size := 0
	for _, block := range blocks {
		size += block.Size()
		if size > smallBatchBytes {
			return nil, false
		}
	}
	for _, block := range blocks {
		plain = append(plain, block.Plain())
	}
	return plain, true
}

// A replyReader reads what a stream's receiver sends.
type replyReader struct {
	*stream
	*socket
	last        envelope.Ack // the latest, with Previous as it stands after that batch
	lastAt      time.Time
	lane        uint64 // of the latest batch that was answered
	receiptLane uint64
}

func (r *replyReader) run() error {
	for {
		kind, rest, err := r.next()
		var frame []byte
		if err == nil {
			frame, err = io.ReadAll(io.LimitReader(rest, maxReplyBytes+1))
		}
		switch {
		case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || websocket.CloseStatus(err) != -1:
			return errStreamClosed
		case err != nil:
			return err
		case len(frame) > maxReplyBytes:
			return fmt.Errorf("bad answer on the stream: a frame is over %d bytes", maxReplyBytes)
		}
		frame, err = r.verify([]byte{kind}, frame)
		if err == nil {
			err = r.take(kind, &wire.Reader{Rest: frame})
		}
		if _, refused := errors.AsType[*Problem](err); refused {
			return err
		} else if err != nil {
			r.heard(false, false)
			return fmt.Errorf("bad answer on the stream: %w", err)
		}
	}
}

func (r *replyReader) take(kind byte, body *wire.Reader) error {
	switch kind {
	case frameProgress:
		r.heard(false, true)
		return nil
	case framePing:
		r.heard(false, false)
		return r.socket.write([]byte{frameProgress})
	case frameReceipt:
		return r.takeReceipt(body)
	case frameProblem, frameFatal:
		status := int(body.UpTo(999))
		p := &Problem{Title: http.StatusText(status), Status: status, Detail: oneLine(string(body.Rest), 1000)}
		if kind == frameFatal {
			r.heard(false, false)
			return p
		}
		if c := r.heard(true, false); c != nil {
			r.answered(c, envelope.Ack{}, refusedWith(p, 0))
			return nil
		}
	case frameAck, frameTaken:
		if sent := r.first(); sent != nil {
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
	r.answered(r.heard(true, false), ack, nil)
	return nil
}

// afterBatch returns what frameTaken stands for after an acknowledgement.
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
	r.heard(false, false)
	r.pushed(r.last.Receiver, receipt)
	return nil
}
