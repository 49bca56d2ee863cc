package transport

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/relay/relay/envelope"
)

// failoverAfter is how many sends in a row a peer may fail.
const failoverAfter = 2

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

// A Sender is the sending end of the link to one relay, or to whichever of a list works. It stays
// with a peer until that fails a check, or two sends in a row. It is safe for concurrent use.
type Sender struct {
	peers   []Peer
	timeout time.Duration

	mu       sync.Mutex
	current  int
	failures int // of sends to the current peer, in a row
	patience int // how often the wait for an answer has been doubled
}

// NewSender returns a sender to at least one peer. A send fails after timeout without progress.
func NewSender(peers []Peer, timeout time.Duration) *Sender {
	s := &Sender{timeout: timeout}
	for _, p := range peers {
		s.peers = append(s.peers, newPeer(p))
	}
	return s
}

// Target returns the URL of the current peer, without secrets.
func (s *Sender) Target() string {
	current, _ := s.state()
	return s.peers[current].URL
}

// Close closes the idle connections. Calls in progress end with their contexts.
func (s *Sender) Close() {
	for _, p := range s.peers {
		p.Client.CloseIdleConnections()
	}
}

// Send sends b's blocks to the current peer. Its errors are of type *SendError.
func (s *Sender) Send(ctx context.Context, b *envelope.Batch) (envelope.Ack, error) {
	current, patience := s.state()
	a := attempt{peer: &s.peers[current], timeout: s.timeout, patience: patience}
	start := time.Now()
	ack, failure := a.run(ctx, b)
	if !errors.Is(ctx.Err(), context.Canceled) {
		s.record(current, failure, a.unanswered, time.Since(start))
	}
	if failure != nil {
		return envelope.Ack{}, failure
	}
	return ack, nil
}

func (s *Sender) state() (current, patience int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current, s.patience
}

func (s *Sender) record(peer int, failure *SendError, unanswered bool, took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if unanswered {
		s.patience = min(s.patience+1, maxPatience)
	} else if failure == nil && took < s.timeout {
		s.patience = max(s.patience-1, 0)
	}
	switch {
	case peer != s.current:
	case failure == nil || failure.TooLarge: // the peer works
		s.failures = 0
	case s.failures+1 < failoverAfter:
		s.failures++
	default:
		s.current, s.failures = (peer+1)%len(s.peers), 0
	}
}

// Check asks every peer at once whether it can accept. It returns nil if one can, and makes the
// first such peer, counting from the current one, current.
func (s *Sender) Check(ctx context.Context) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithTimeoutCause(ctx, s.timeout, stalled(s.timeout))
	defer cancel()
	results := make([]chan error, len(s.peers))
	for i := range s.peers {
		results[i] = make(chan error, 1)
		wg.Go(func() { results[i] <- s.peers[i].check(ctx) })
	}

	current, _ := s.state()
	var failures error
	for n := range s.peers {
		i := (current + n) % len(s.peers)
		err := <-results[i]
		switch {
		case err == nil:
			s.checked(current, i)
			return nil
		case errors.Is(err, context.Canceled):
			return err
		case len(s.peers) == 1:
			failures = err
		case failures == nil:
			failures = fmt.Errorf("%s: %w", s.peers[i].URL, err)
		default:
			failures = fmt.Errorf("%w; %s: %w", failures, s.peers[i].URL, err)
		}
	}
	s.forgetPatience()
	return failures
}

func (s *Sender) checked(from, healthy int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == from && healthy != from {
		s.current, s.failures, s.patience = healthy, 0, 0
	}
}

// forgetPatience is for when the path turns out to be down, and not merely slow.
func (s *Sender) forgetPatience() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.patience = 0
}
