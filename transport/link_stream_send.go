package transport

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/envelope"
)

const (
	// streamIdle is how long a stream stays open with nothing to send. It is long because a new TLS connection costs as
	// many bytes as twenty messages.
	streamIdle = 15 * time.Minute
	// suspectAfter is the silence after which a NAT or a proxy may have dropped a stream.
	suspectAfter = 5 * time.Second
)

var (
	errStreamIdle    = errors.New("the stream was idle")
	errStreamDropped = errors.New("the stream was dropped while it was idle")
	errStreamClosed  = errors.New("the connection closed before the answer")
)

// An answerFunc gets the result of one send.
type answerFunc = func(envelope.Ack, error)

// An outgoing is one call: a batch to send, from the start of the send until the answer.
type outgoing struct {
	ctx     context.Context
	batch   *envelope.Batch
	done    answerFunc
	aside   bool // a failure of this call does not count against the peer
	retried bool // the call has been sent again on a second stream
	sent    bool // some of the batch may have reached a receiver

	unwatch func() bool  // stops the watch on ctx
	probes  bool         // the batch's frame asks the receiver for a sign of life
	writers atomic.Int32 // how many goroutines are reading the batch's blocks
}

// A stream is the sending end of one WebSocket. Its batches are written, and answered, in the order
// in which they were added. It ends at its first failure.
type stream struct {
	owner   streamOwner
	timeout time.Duration // how long a call may make no progress
	idle    time.Duration // how long the stream stays open with no call
	pinged  bool          // the receiver sends pings, and each ping restarts the idle time

	ctx  context.Context // ends with the stream; its cause says why
	stop context.CancelCauseFunc
	sent history // only the writing goroutine uses it

	mu        sync.Mutex
	out       *socket       // nil until the stream is open
	writing   bool          // a goroutine is writing calls
	calls     []*outgoing   // the unanswered calls, oldest first
	written   int           // how many of those calls have been written, or are being written
	timer     *time.Timer   // stops the stream when it fires
	limit     error         // the cause with which the timer stops the stream
	over      bool          // the stream has ended
	heardAt   time.Time     // when the stream opened or last got a frame; zero until it is open
	reused    bool          // the calls began on an idle stream, and no frame has arrived since
	handshake time.Duration // how long the stream took to open
	retiring  bool          // the stream takes no more calls, and ends after its last answer
}

// A streamOwner gets a stream's events. answered and pushed are called in the order of the receiver's frames.
// ended is called once, after them.
type streamOwner interface {
	answered(*outgoing, envelope.Ack, *SendError)
	pushed(receiver string, r envelope.Receipt)
	ended(ending)
}

// An ending is how a stream ended.
type ending struct {
	cause  error
	calls  []*outgoing // the calls that got no answer
	opened bool
	stale  bool // the stream seems to have been dead before those calls began
}

// start opens the stream in the background, by calling open. first is the stream's first call, and may be nil.
func (s *stream) start(first *outgoing, open func(context.Context) (*socket, error)) {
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
		sock, err := open(s.ctx)
		if err == nil {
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
	s.owner.ended(e)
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
		// After a long silence, ask for a sign of life and wait only briefly. A dropped stream is then replaced well
		// before the timeout.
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

// progress restarts the timeout after a step of the handshake.
func (s *stream) progress() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.over && s.heardAt.IsZero() {
		s.timer.Reset(s.timeout)
	}
}

// wrote is called after each write to the connection. Only a write of the first unanswered batch restarts the timeout.
// Otherwise new batches, which vanish into a dead connection's buffers, would delay the timeout for ever.
func (s *stream) wrote() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.written == 1 && !errors.Is(s.limit, errStreamDropped) {
		s.arm()
	}
}

// heard records that a frame has arrived from the receiver. If the frame answers a call, heard removes that call from
// the stream and returns it.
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

// startWriter starts a goroutine to write the calls, unless one is running. The goroutine ends when all are written, so
// an idle stream has no writer. The caller holds s.mu.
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
			return // the stream's reader or its timer reports the failure
		}
	}
}
