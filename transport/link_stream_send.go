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
	// suspectAfter is how long a stream may be silent before the sender suspects that a NAT or a proxy has dropped it.
	suspectAfter = 5 * time.Second
)

var (
	errStreamIdle    = errors.New("the stream was idle")
	errStreamDropped = errors.New("the stream was dropped while it was idle")
	errStreamTooBig  = errors.New("a gateway closed the stream because a WebSocket message was too large")
	errStreamClosed  = errors.New("the connection closed before the answer")
)

// An answerFunc gets the result of one send.
type answerFunc = func(envelope.Ack, error)

// An outgoing is one batch that is being sent, from the start of the send until the answer. This package also names it
// a "call".
type outgoing struct {
	ctx     context.Context
	batch   *envelope.Batch
	done    answerFunc
	aside   bool // if set, a failure of this send does not count toward moving to another peer
	retried bool // set once the batch has been sent again on a second stream
	sent    bool // set if some of the batch may have reached a receiver

	unwatch func() bool  // after this is called, the end of ctx no longer stops the stream
	probes  bool         // if set, the batch asks the receiver to show at once that the stream still works
	writers atomic.Int32 // how many goroutines are reading the batch's blocks
}

// A stream is the sending end of one WebSocket. Its batches are written, and answered, in the order
// in which they were added. It ends at its first failure.
type stream struct {
	owner   streamOwner
	timeout time.Duration // how long the send of a batch may make no progress
	idle    time.Duration // how long the stream stays open with no batch to send
	pinged  bool          // set if the receiver sends pings; each ping restarts the idle timeout

	ctx  context.Context // ends with the stream; its cause says why
	stop context.CancelCauseFunc
	sent history // recent small batches, as the compression dictionary; only the writing goroutine uses it

	mu        sync.Mutex
	out       *socket       // the WebSocket; nil until the stream is open
	writing   bool          // set while a goroutine is writing the queued batches
	calls     []*outgoing   // the batches that have no answer yet, oldest first
	written   int           // how many entries of s.calls have been written, or are being written
	timer     *time.Timer   // stops the stream when it fires
	limit     error         // the error with which s.timer will stop the stream if it fires
	over      bool          // set once the stream has ended
	heardAt   time.Time     // when the stream opened or last got a frame; zero until it is open
	reused    bool          // set if a batch was added while the stream was idle, and no frame has arrived since
	handshake time.Duration // how long the stream took to open
	retiring  bool          // if set, the stream takes no more batches, and ends after its last answer
}

// A streamOwner gets a stream's events. The methods answered (for an answer to a batch) and pushed (for a receipt) are
// called in the order of the receiver's frames. The method ended is called once, after all other calls.
type streamOwner interface {
	answered(*outgoing, envelope.Ack, *SendError)
	pushed(receiver string, r envelope.Receipt)
	ended(ending)
}

// An ending is how a stream ended.
type ending struct {
	cause  error
	calls  []*outgoing // the batches that got no answer
	opened bool
	stale  bool // set if the stream seems to have been dead already before the unanswered batches were sent
}

// start opens the stream in the background, by calling open. first is the first batch to send, and may be nil.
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
		if err != nil {
			s.end(err)
			return
		}
		context.AfterFunc(s.ctx, sock.close)
		s.opened(sock, time.Since(began))
		eachFrame((&replyReader{stream: s, socket: sock}).read, s.end)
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

func (s *stream) end(cause error) {
	s.stop(cause)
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

// add queues a batch for sending. It returns false if the stream has ended or takes no more batches.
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
		// If the stream has been silent for long, a NAT or a proxy may have dropped it. So ask the receiver to respond
		// at once, and wait only briefly. A dropped stream is then replaced long before the normal timeout.
		if time.Since(s.heardAt) >= suspectAfter && !s.pinged {
			c.probes = true
			s.limit = errStreamDropped
			s.timer.Reset(min(2*s.handshake+time.Second/2, s.timeout))
		}
	}
	s.startWriter()
	return true
}

// retire makes the stream take no more batches, and end once its queued batches have been answered.
func (s *stream) retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retiring = true
	if len(s.calls) == 0 {
		s.stop(errStreamIdle)
	}
}

// arm restarts the timer that ends the stream. It uses s.timeout if a batch is waiting for its answer, and s.idle
// otherwise. A stream that is retiring and has no batch left ends at once. The caller holds s.mu.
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

// wrote is called after each write to the connection. It restarts the timeout only while the oldest unanswered batch is
// being written. Writes to a dead connection still succeed until its buffers are full, so writes of newer batches could
// otherwise delay the timeout for ever.
func (s *stream) wrote() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.written == 1 && !errors.Is(s.limit, errStreamDropped) {
		s.arm()
	}
}

// heard records that a frame has arrived from the receiver. If answers is set, the frame is the answer to the oldest
// batch: heard removes that batch from the queue and returns it. If answers or progress is set, the timeout restarts.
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

// startWriter starts a goroutine to write the queued batches, unless such a goroutine is running. The goroutine ends
// when it has written every batch, so an idle stream has no writer. The caller holds s.mu.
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
			// Stop writing. The goroutine that reads the stream, or the stream's timer, reports the failure.
			return
		}
	}
}
