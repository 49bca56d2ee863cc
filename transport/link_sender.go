package transport

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/relay/relay/envelope"
)

// A SendError is why a batch was not acknowledged.
type SendError struct {
	Err        error
	Status     int           // the answer's HTTP status; zero if there was no answer
	RetryAfter time.Duration // how long the answer asks to wait
	TooLarge   bool          // set if the batch was refused for its size, as with a 413
	Shrink     bool          // set if a smaller batch may succeed, as after a 413, a timeout or a connection reset
	NotSent    bool          // set if it is certain that the batch reached no receiver
}

func (e *SendError) Error() string { return e.Err.Error() }
func (e *SendError) Unwrap() error { return e.Err }

// refusedWith returns the error for a batch that the receiver refused with the error answer p.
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

// A Listener gets the receipts that a receiver pushes without being asked. Its methods must not block.
type Listener interface {
	// Pushed is called with a receipt, after the acknowledgements of the batches that the receipt covers.
	Pushed(receiver string, r envelope.Receipt)
	// Cut is called when a stream has broken, so that pushed receipts may have been lost.
	Cut()
}

// SenderOptions say how to reach a list of relays.
type SenderOptions struct {
	Peers       []Peer        // the relays, of which there must be at least one
	Timeout     time.Duration // a send fails after this long without progress
	PostOnly    bool          // if set, send each batch as a POST, and never open a stream
	PreferFirst bool          // if set, go back to a peer that is earlier in Peers as soon as it works again
}

// A Sender is the sending end of the link. It sends to one relay of a list. It moves to another relay when the relay in
// use fails a health check, or fails two sends in a row. A Sender is safe for concurrent use.
type Sender struct {
	opts SenderOptions

	mu        sync.Mutex
	listener  Listener
	carriers  []carrier // for each peer, whether a stream can reach it
	stream    *stream   // the stream to the current peer, or nil
	route     route
	doublings int // how many times the timeout for a POST's answer is now doubled, because of earlier timeouts
}

// NewSender returns a sender to the relays in o.Peers. It does not connect until it is used.
func NewSender(o SenderOptions) *Sender {
	s := &Sender{opts: o, carriers: make([]carrier, len(o.Peers))}
	s.route = newRoute(len(o.Peers), o.PreferFirst)
	s.opts.Peers = nil
	for _, p := range o.Peers {
		s.opts.Peers = append(s.opts.Peers, newPeer(p))
	}
	return s
}

// Listen sets the listener, which gets the receipts that a receiver sends without being asked.
func (s *Sender) Listen(l Listener) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listener = l
}

// Addresses returns the URLs of the peers, without secrets.
func (s *Sender) Addresses() (addresses []string) {
	for _, p := range s.opts.Peers {
		addresses = append(addresses, p.URL)
	}
	return addresses
}

// Target returns the address of the current peer.
func (s *Sender) Target() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.opts.Peers[s.route.current].URL
}

// Streams reports whether batches now go on a stream, and not as POSTs. On a stream, the caller may send several
// batches without waiting for their answers.
func (s *Sender) Streams() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.streams()
}

func (s *Sender) streams() bool {
	c := &s.carriers[s.route.current]
	return !s.opts.PostOnly && c.unopened < 2 && !time.Now().Before(c.postUntil)
}

// Close closes the idle connections. It does not interrupt a send that is in progress: cancel the send's context for
// that.
func (s *Sender) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retire()
	for _, p := range s.opts.Peers {
		p.Client.CloseIdleConnections()
	}
}

func (s *Sender) retire() {
	if s.stream != nil {
		s.stream.retire()
		s.stream = nil
	}
}

// Start sends a batch to the current peer, and does not wait. On a stream, batches are sent and answered in the order
// of the calls to Start. done is called with the result, and must not block. An error passed to done is a *SendError.
func (s *Sender) Start(ctx context.Context, b *envelope.Batch, done func(envelope.Ack, error)) {
	s.start(&outgoing{ctx: ctx, batch: b, done: done})
}

// Send sends a batch to the current peer, and waits for the answer.
func (s *Sender) Send(ctx context.Context, b *envelope.Batch) (envelope.Ack, error) {
	return await(func(done answerFunc) { s.Start(ctx, b, done) })
}

// Ask sends the empty batch b to the peer at an address, to learn that peer's mark and receipts, and waits for the
// answer. A failure does not make the sender move to another peer. If fresh is set, Ask uses a new connection, which a
// load balancer may give to another receiver.
func (s *Sender) Ask(ctx context.Context, address string, fresh bool, b *envelope.Batch) (envelope.Ack, error) {
	return await(func(done answerFunc) {
		c := &outgoing{ctx: ctx, batch: b, done: done, aside: true}
		if !fresh && address == s.Target() {
			s.start(c)
			return
		}
		// Ignore the returned error: post passes the same error to the callback.
		_ = s.post(slices.Index(s.Addresses(), address), c, postOptions{fresh: true})
	})
}

// await turns an asynchronous send into a blocking one. It calls start with a callback, waits until the callback is
// called, and returns the callback's arguments.
func await(start func(done answerFunc)) (ack envelope.Ack, err error) {
	answered := make(chan struct{})
	start(func(a envelope.Ack, e error) {
		ack = a
		err = e
		close(answered)
	})
	<-answered
	return ack, err
}
