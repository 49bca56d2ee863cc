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

// record gives the route a send's result. It reports whether the send was a trial that failed.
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
	case failure != nil || b.After == envelope.Mark{}: // the answer to a batch behind a failed one says nothing
		s.route.answered()
	}
	return failedTrial
}

// leave retires the stream, if the route has moved away from a peer. The caller holds s.mu.
func (s *Sender) leave(peer int) {
	if s.route.current != peer {
		s.retire()
	}
}

// Check asks every peer at once whether it can accept. It returns nil if one can, and makes the first such peer
// current. It counts from the current peer. Under PreferFirst it counts from the first, and puts the peers whose
// sends have failed last.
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
	case err != nil: // the path is down, and not merely slow
		s.patience = 0
		for i := range s.carriers {
			s.carriers[i].unopened = 0
		}
	case s.route.current == current && healthy != current:
		s.patience = 0
		s.route.moveTo(healthy)
		s.leave(current)
	}
	return err
}

// Prefers reports whether CheckEarlier should be called: an earlier peer would be used if it worked.
func (s *Sender) Prefers() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.PreferFirst && s.route.current > 0 && s.route.nextTrial == noPeer
}

// CheckEarlier checks the peers before the current one, and returns nil if it has made one of them current. A
// healthy peer whose sends have failed becomes current only when it takes a batch: see route.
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
	s.patience = 0
	s.leave(current)
	return nil
}

// firstHealthy checks some peers at once, and returns the first of them that is healthy.
func (s *Sender) firstHealthy(ctx context.Context, order []int) (peer int, failures error) {
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithTimeoutCause(ctx, s.Timeout, stalled(s.Timeout))
	defer cancel()
	results := make([]chan error, len(order))
	for n, i := range order {
		results[n] = make(chan error, 1)
		wg.Go(func() { results[n] <- s.Peers[i].check(ctx) })
	}
	for n, i := range order {
		err := <-results[n]
		switch {
		case err == nil:
			return i, nil
		case errors.Is(err, context.Canceled):
			return noPeer, err
		case len(s.Peers) == 1:
			failures = err
		case failures == nil:
			failures = fmt.Errorf("%s: %w", s.Peers[i].URL, err)
		default:
			failures = fmt.Errorf("%w; %s: %w", failures, s.Peers[i].URL, err)
		}
		s.mu.Lock()
		s.route.down(i)
		s.mu.Unlock()
	}
	return noPeer, failures
}
