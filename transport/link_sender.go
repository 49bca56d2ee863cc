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
	TooLarge   bool          // the batch was refused for its size, as with a 413
	Shrink     bool          // a smaller batch may pass, as after a 413, a timeout or a reset
	NotSent    bool          // the batch certainly reached no receiver
}

func (e *SendError) Error() string { return e.Err.Error() }
func (e *SendError) Unwrap() error { return e.Err }

// refusedWith returns the error for a batch that was answered with a problem.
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
	PostOnly    bool          // send each batch as a POST, and never open a stream
	PreferFirst bool          // go back to an earlier peer of the list once it works
}

// A Sender is the sending end of the link. It sends to one relay of a list, and stays with that relay until the relay
// fails a check, or two sends in a row. A Sender is safe for concurrent use.
type Sender struct {
	opts SenderOptions

	mu        sync.Mutex
	listener  Listener
	carriers  []carrier // for each peer, whether a stream can reach it
	stream    *stream   // the stream to the current peer, or nil
	route     route
	doublings int // how often the wait for a POST's answer has been doubled
}

// NewSender returns a sender.
func NewSender(o SenderOptions) *Sender {
	s := &Sender{opts: o, carriers: make([]carrier, len(o.Peers))}
	s.route = newRoute(len(o.Peers), o.PreferFirst)
	s.opts.Peers = nil
	for _, p := range o.Peers {
		s.opts.Peers = append(s.opts.Peers, newPeer(p))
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

// Streams reports whether a stream carries the batches, so that several may be under way.
func (s *Sender) Streams() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.streams()
}

func (s *Sender) streams() bool {
	c := &s.carriers[s.route.current]
	return !s.opts.PostOnly && c.unopened < 2 && !time.Now().Before(c.postUntil)
}

// Close closes the idle connections. Calls in progress end with their contexts.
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
// of the calls. done must not block, and its error is a *SendError.
func (s *Sender) Start(ctx context.Context, b *envelope.Batch, done func(envelope.Ack, error)) {
	s.start(&outgoing{ctx: ctx, batch: b, done: done})
}

// Send sends a batch to the current peer, and waits for the answer.
func (s *Sender) Send(ctx context.Context, b *envelope.Batch) (envelope.Ack, error) {
	return await(func(done answerFunc) { s.Start(ctx, b, done) })
}

// Ask sends an empty batch to the peer at an address, and waits for the answer. A failure does not count against that
// peer. If fresh is set, Ask uses a new connection, which a load balancer may give to another receiver.
func (s *Sender) Ask(ctx context.Context, address string, fresh bool, b *envelope.Batch) (envelope.Ack, error) {
	return await(func(done answerFunc) {
		c := &outgoing{ctx: ctx, batch: b, done: done, aside: true}
		if !fresh && address == s.Target() {
			s.start(c)
			return
		}
		_ = s.post(slices.Index(s.Addresses(), address), c, postOptions{fresh: true}) // done gets any failure
	})
}

// await calls start, and waits for the answer that start passes to its argument.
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
