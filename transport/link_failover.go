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

// record passes the result of a send to the route. It reports whether the send was a trial that failed.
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
		// A pipelined batch does not count here: it may have been refused only because the batch before it failed.
		s.route.answered()
	}
	return failedTrial
}

// leave retires the stream if the given peer is no longer the current peer. The caller holds s.mu.
func (s *Sender) leave(peer int) {
	if s.route.current != peer {
		s.retire()
	}
}

// Check asks every peer at the same time whether it can accept messages. If one can, Check makes the first such peer
// current, and returns nil. The order starts at the current peer: with peers A, B, C and B current, it is B, C, A.
// Under PreferFirst the order starts at the first peer, and peers whose sends have failed come last.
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
	case err != nil: // the network is down, not slow, so forget what the timeouts suggested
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

// CheckEarlier checks the peers that are listed before the current peer. It returns nil if it has made one of them
// current. A healthy peer whose sends have failed must first take a batch: see route.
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

// firstHealthy checks some peers at once, and returns the first of them that is healthy.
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
