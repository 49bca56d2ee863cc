package transport

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/relay/relay/envelope"
)

var errNoReturn = errors.New("no earlier relay has taken a batch since its sends failed")

// record reports the result of a send to s.route, which decides when to move to another peer. failedTrial is true if
// the send was a test of a peer that had failed before, and the test failed too.
func (s *Sender) record(peer int, b *envelope.Batch, ack envelope.Ack, failure *SendError) (failedTrial bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case peer != s.route.current:
	case failure != nil && !failure.TooLarge:
		failedTrial = s.route.failed(failure.Status != 0 && !b.Empty(), time.Now())
		s.leave(peer)
	case failure == nil && ack.Taken && !b.Empty():
		s.route.took()
	case failure != nil || b.After == envelope.Mark{}:
		// Record that the peer has answered, which may reset its count of failures. That is not done for a batch that
		// was sent while the previous batch was unanswered (b.After is set). The peer may have declined such a batch
		// only because the previous batch failed.
		s.route.answered()
	}
	return failedTrial
}

// leave does nothing if the given peer is still the peer in use. Otherwise it makes the stream close once its batches
// have been answered. The caller holds s.mu.
func (s *Sender) leave(peer int) {
	if s.route.current != peer {
		s.retire()
	}
}

// Check asks all peers at the same time whether they can accept messages. If any peer can, Check switches to the first
// such peer, and returns nil. The order starts at the peer in use: with peers A, B, C and B in use, the order is B, C,
// A. If PreferFirst is set, the order starts at the first peer of the list, and peers whose sends have failed come
// last.
func (s *Sender) Check(ctx context.Context) error {
	s.mu.Lock()
	current := s.route.current
	order := s.route.candidates()
	s.mu.Unlock()

	healthy, err := s.firstHealthy(ctx, order)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case errors.Is(err, context.Canceled):
	case err != nil:
		// No peer is healthy. So the earlier timeouts came from an outage, and not from a slow network or from a
		// network that blocks streams. Reset the counts of those timeouts.
		s.doublings = 0
		for i := range s.carriers {
			s.carriers[i].unopened = 0
		}
	case s.route.current == current && healthy != current:
		s.doublings = 0
		s.route.moveTo(healthy)
		s.leave(current)
	}
	return err
}

// Prefers reports whether CheckEarlier should be called, because the sender would use an earlier peer of the list if
// that peer worked.
func (s *Sender) Prefers() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.opts.PreferFirst && s.route.current > 0 && s.route.nextTrial == noPeer
}

// CheckEarlier checks the health of the peers that are listed before the peer in use. It returns nil if it has switched
// to one of them. If a healthy peer's sends were failing, CheckEarlier only plans to test that peer with the next
// batch: see route.
func (s *Sender) CheckEarlier(ctx context.Context) error {
	s.mu.Lock()
	current := s.route.current
	order := s.route.earlier(time.Now())
	s.mu.Unlock()
	if len(order) == 0 {
		return errNoReturn
	}

	healthy, err := s.firstHealthy(ctx, order)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.route.current != current || !s.route.returnTo(healthy) {
		return errNoReturn
	}
	s.doublings = 0
	s.leave(current)
	return nil
}

// firstHealthy checks the health of the peers whose indexes are in order, all at the same time. It returns the first
// healthy peer in that order.
func (s *Sender) firstHealthy(ctx context.Context, order []int) (peer int, failures error) {
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithTimeoutCause(ctx, s.opts.Timeout, stalled(s.opts.Timeout))
	defer cancel()
	results := make([]chan error, len(order))
	for n, i := range order {
		results[n] = make(chan error, 1)
		wg.Go(func() { results[n] <- s.opts.Peers[i].check(ctx) })
	}
	for n, i := range order {
		err := <-results[n]
		switch {
		case err == nil:
			return i, nil
		case errors.Is(err, context.Canceled):
			return noPeer, err
		case len(s.opts.Peers) == 1:
			failures = err
		case failures == nil:
			failures = fmt.Errorf("%s: %w", s.opts.Peers[i].URL, err)
		default:
			failures = fmt.Errorf("%w; %s: %w", failures, s.opts.Peers[i].URL, err)
		}
		s.mu.Lock()
		s.route.down(i)
		s.mu.Unlock()
	}
	return noPeer, failures
}
