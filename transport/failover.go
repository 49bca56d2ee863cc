package transport

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// failoverAfter is how many sends in a row a peer may fail.
const failoverAfter = 2

func (s *Sender) record(peer int, failure *SendError) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case peer != s.current:
	case failure == nil || failure.TooLarge: // the peer works
		s.failures = 0
	case s.failures+1 < failoverAfter:
		s.failures++
	default:
		s.failures = 0
		s.moveTo((peer + 1) % len(s.Peers))
	}
}

// moveTo makes a peer the current one. The caller holds s.mu.
func (s *Sender) moveTo(peer int) {
	if peer != s.current {
		s.retire()
		s.current = peer
		s.failures = 0
	}
}

// Check asks every peer at once whether it can accept. It returns nil if one can, and makes the
// first such peer current, counting from the current one or, under PreferFirst, from the first.
func (s *Sender) Check(ctx context.Context) error {
	s.mu.Lock()
	current := s.current
	s.mu.Unlock()
	order := make([]int, len(s.Peers))
	for n := range order {
		order[n] = n
		if !s.PreferFirst {
			order[n] = (current + n) % len(s.Peers)
		}
	}
	err := s.pick(ctx, current, order)
	if err != nil && !errors.Is(err, context.Canceled) { // the path is down, and not merely slow
		s.mu.Lock()
		defer s.mu.Unlock()
		s.patience = 0
		for i := range s.carriers {
			s.carriers[i].unopened = 0
		}
	}
	return err
}

// Prefers reports whether an earlier peer than the current one would be used if it worked.
func (s *Sender) Prefers() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.PreferFirst && s.current > 0
}

// CheckEarlier is Check for the peers before the current one.
func (s *Sender) CheckEarlier(ctx context.Context) error {
	s.mu.Lock()
	order := make([]int, s.current)
	s.mu.Unlock()
	for n := range order {
		order[n] = n
	}
	return s.pick(ctx, len(order), order)
}

// pick makes the first healthy one of some peers current, unless the current one has changed meanwhile.
func (s *Sender) pick(ctx context.Context, current int, order []int) (failures error) {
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
		switch err := <-results[n]; {
		case err == nil:
			s.mu.Lock()
			if s.current == current && i != current {
				s.patience = 0
				s.moveTo(i)
			}
			s.mu.Unlock()
			return nil
		case errors.Is(err, context.Canceled):
			return err
		case len(s.Peers) == 1:
			failures = err
		case failures == nil:
			failures = fmt.Errorf("%s: %w", s.Peers[i].URL, err)
		default:
			failures = fmt.Errorf("%w; %s: %w", failures, s.Peers[i].URL, err)
		}
	}
	return failures
}
