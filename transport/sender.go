package transport

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/relay/relay/envelope"
)

// A SendError is why a batch was not acknowledged.
type SendError struct {
	Err        error
	Status     int           // the answer's; zero if there was none
	RetryAfter time.Duration // how long the answer asks to wait
	TooLarge   bool          // a 413
	Shrink     bool          // a 413, a timeout or a reset: a smaller batch may pass
	NotSent    bool          // it certainly reached no receiver
}

func (e *SendError) Error() string { return e.Err.Error() }
func (e *SendError) Unwrap() error { return e.Err }

func refusedWith(p *Problem, retryAfter time.Duration) *SendError {
	tooLarge := p.Status == http.StatusRequestEntityTooLarge
	return &SendError{
		Err:        p,
		Status:     p.Status,
		RetryAfter: retryAfter,
		TooLarge:   tooLarge,
		Shrink: tooLarge || p.Status == http.StatusRequestTimeout || p.Status == http.StatusBadGateway ||
			p.Status == http.StatusGatewayTimeout,
	}
}

// A Listener hears what a receiver says unasked. Its methods must not block.
type Listener interface {
	// Pushed is given a receipt, after the acknowledgements of the batches that it speaks of.
	Pushed(receiver string, r envelope.Receipt)
	// Cut says that a stream has broken, so that receipts may have been missed.
	Cut()
}

// SenderOptions say how to reach a list of relays.
type SenderOptions struct {
	Peers       []Peer        // at least one
	Timeout     time.Duration // a send fails after so long without progress
	PostOnly    bool          // open no stream
	PreferFirst bool          // go back to an earlier peer of the list once it works
}

// A Sender is the sending end of the link to one relay, or to whichever of a list works. It stays
// with a peer until that fails a check, or two sends in a row. It is safe for concurrent use.
type Sender struct {
	SenderOptions

	mu       sync.Mutex
	listener Listener
	carriers []carrier // by peer
	stream   *stream   // to the current peer, or nil
	route    route
	patience int // how often the wait for a POST's answer has been doubled
}

// A carrier is what is known of whether the way to a peer passes a stream.
type carrier struct {
	postUntil time.Time
	unopened  int // streams in a row that got a connection and no answer, with no failed check between
}

// How long POST carries the batches, after it has worked where a stream did not.
const (
	postAfterRefusal = time.Hour
	postAfterFailure = time.Minute
)

// NewSender returns a sender.
func NewSender(o SenderOptions) *Sender {
	s := &Sender{SenderOptions: o, carriers: make([]carrier, len(o.Peers))}
	s.route = newRoute(len(o.Peers), o.PreferFirst)
	s.Peers = nil
	for _, p := range o.Peers {
		s.Peers = append(s.Peers, newPeer(p))
	}
	return s
}

// Listen sets the listener.
func (s *Sender) Listen(l Listener) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listener = l
}

// Addresses returns the URLs of the peers, without secrets.
func (s *Sender) Addresses() (addresses []string) {
	for _, p := range s.Peers {
		addresses = append(addresses, p.URL)
	}
	return addresses
}

// Target returns the address of the current peer.
func (s *Sender) Target() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.Peers[s.route.current].URL
}

// Streams reports whether a stream carries the batches, so that several may be under way.
func (s *Sender) Streams() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.streams()
}

func (s *Sender) streams() bool {
	c := &s.carriers[s.route.current]
	return !s.PostOnly && c.unopened < 2 && !time.Now().Before(c.postUntil)
}

// Close closes the idle connections. Calls in progress end with their contexts.
func (s *Sender) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retire()
	for _, p := range s.Peers {
		p.Client.CloseIdleConnections()
	}
}

func (s *Sender) retire() {
	if s.stream != nil {
		s.stream.retire()
		s.stream = nil
	}
}

// Start sends b's blocks to the current peer, and does not wait. On a stream, batches go and are
// answered in the order of these calls. done must not block, and its errors are of type *SendError.
func (s *Sender) Start(ctx context.Context, b *envelope.Batch, done func(envelope.Ack, error)) {
	s.start(&outgoing{ctx: ctx, batch: b, done: done})
}

// Send is Start for a caller that waits.
func (s *Sender) Send(ctx context.Context, b *envelope.Batch) (envelope.Ack, error) {
	return await(&outgoing{ctx: ctx, batch: b}, s.start)
}

// Ask sends an empty batch to the peer at an address. Its failure does not count against that peer.
// If fresh, it takes a connection of its own, which a load balancer may give to another receiver.
func (s *Sender) Ask(ctx context.Context, address string, fresh bool, b *envelope.Batch) (envelope.Ack, error) {
	return await(&outgoing{ctx: ctx, batch: b, aside: true}, func(c *outgoing) {
		if !fresh && address == s.Target() {
			s.start(c)
			return
		}
		_ = s.post(slices.Index(s.Addresses(), address), c, true) // c gets the failure
	})
}

func await(c *outgoing, start func(*outgoing)) (ack envelope.Ack, err error) {
	answered := make(chan struct{})
	c.done = func(a envelope.Ack, e error) {
		ack = a
		err = e
		close(answered)
	}
	start(c)
	<-answered
	return ack, err
}

func (s *Sender) start(c *outgoing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !c.batch.Empty() {
		before := s.route.current
		s.route.sending(time.Now())
		s.leave(before)
	}
	peer := s.route.current
	if !s.streams() {
		var stay time.Duration
		if s.carriers[peer].unopened >= 2 {
			stay = postAfterRefusal
		}
		go s.postInstead(peer, []*outgoing{c}, stay)
		return
	}
	if s.stream == nil || !s.stream.add(c) {
		s.stream = s.open(peer, c)
	}
}

func (s *Sender) open(peer int, first *outgoing) *stream {
	st := &stream{timeout: s.Timeout, idle: streamIdle}
	st.answered = func(c *outgoing, ack envelope.Ack, failure *SendError) {
		if failure != nil && failure.Status == http.StatusServiceUnavailable {
			failure.RetryAfter = time.Second // as in WriteProblem
		}
		s.finish(peer, c, ack, failure)
	}
	st.pushed = func(receiver string, r envelope.Receipt) {
		if l := s.listening(); l != nil {
			l.Pushed(receiver, r)
		}
	}
	var dialing dialing
	st.ended = func(e ending) { s.ended(peer, e, &dialing) }
	st.start(first, func(ctx context.Context, progress func()) (*socket, error) {
		return s.Peers[peer].dial(ctx, s.Timeout, nil, &dialing, progress)
	})
	return st
}

func (s *Sender) listening() Listener {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.listener
}

// ended deals with the calls that a stream leaves unanswered.
func (s *Sender) ended(peer int, e ending, d *dialing) {
	cancelled := errors.Is(e.cause, context.Canceled)
	s.mu.Lock()
	c := &s.carriers[peer]
	if e.opened {
		c.unopened = 0
	} else if d.connected.Load() && d.status == 0 && !cancelled {
		c.unopened++
	}
	l := s.listener
	s.mu.Unlock()
	if l != nil && e.opened && !errors.Is(e.cause, errStreamIdle) {
		l.Cut()
	}

	switch {
	case len(e.calls) == 0:
	case d.status >= http.StatusInternalServerError && d.status != http.StatusNotImplemented:
		s.postInstead(peer, e.calls, postAfterFailure)
	case d.status != 0:
		s.postInstead(peer, e.calls, postAfterRefusal)
	case e.stale && !e.calls[0].retried:
		for _, c := range e.calls {
			c.retried = true
			s.start(c)
		}
	default:
		failure := &SendError{Err: s.Peers[peer].broken(context.Background(), e.cause), Shrink: e.opened && !cancelled}
		if p, ok := errors.AsType[*Problem](e.cause); ok {
			failure = refusedWith(p, 0)
		}
		s.fail(peer, e.calls, *failure, cancelled)
	}
}

// fail fails some calls for one cause, which counts once.
func (s *Sender) fail(peer int, calls []*outgoing, failure SendError, counted bool) {
	for _, c := range calls {
		own := failure
		own.NotSent = !c.sent
		own.TooLarge = failure.TooLarge && c == calls[0]
		wasAside := c.aside
		c.aside = wasAside || counted
		counted = counted || !wasAside
		s.finish(peer, c, envelope.Ack{}, &own)
	}
}

// postInstead makes some calls as POSTs, in order. If the first works, POST stays the carrier for a time.
func (s *Sender) postInstead(peer int, calls []*outgoing, stay time.Duration) {
	for i, c := range calls {
		done := c.done
		c.done = func(ack envelope.Ack, err error) {
			if err == nil && stay > 0 {
				s.mu.Lock()
				s.carriers[peer] = carrier{postUntil: time.Now().Add(stay)}
				s.mu.Unlock()
			}
			done(ack, err)
		}
		if failure := s.post(peer, c, false); failure != nil {
			s.fail(peer, calls[i+1:], SendError{Err: failure.Err}, true)
			return
		}
	}
}

func (s *Sender) post(peer int, c *outgoing, fresh bool) *SendError {
	s.mu.Lock()
	a := attempt{peer: &s.Peers[peer], timeout: s.Timeout, patience: s.patience, fresh: fresh}
	s.mu.Unlock()
	start := time.Now()
	ack, failure := a.run(c.ctx, c.batch)
	s.mu.Lock()
	if a.unanswered && !c.aside {
		s.patience = min(s.patience+1, maxPatience)
	} else if failure == nil && time.Since(start) < s.Timeout && !c.aside {
		s.patience = max(s.patience-1, 0)
	}
	s.mu.Unlock()
	if failure != nil && c.sent {
		failure.NotSent = false
	}
	s.finish(peer, c, ack, failure)
	return failure
}

// finish passes a call's result on. A call that has failed as a trial starts again at the current peer instead.
func (s *Sender) finish(peer int, c *outgoing, ack envelope.Ack, failure *SendError) {
	if !c.aside && !errors.Is(c.ctx.Err(), context.Canceled) {
		failedTrial := s.record(peer, c.batch, ack, failure)
		if failedTrial {
			c.sent = c.sent || !failure.NotSent
			s.start(c)
			return
		}
	}
	if failure != nil {
		c.done(envelope.Ack{}, failure)
		return
	}
	ack.Address = s.Peers[peer].URL
	c.batch.InUse = c.writers.Load() > 0
	c.done(ack, nil)
}
