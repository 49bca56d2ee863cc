package transport

import (
	"errors"
	"slices"
	"sync/atomic"
)

var errBarred = errors.New("not tried, to keep to the budget")

// A Toll says whether a link's metered peers may be used. While it is barred, every new request to them fails before
// it costs a byte. Requests that have begun go on. The zero value is not barred.
type Toll struct{ bar atomic.Bool }

func (t *Toll) barred() bool { return t != nil && t.bar.Load() }

func isUnmetered(p Peer) bool { return p.Toll == nil }

// HasUnmetered reports whether any peer's bytes are free.
func (s *Sender) HasUnmetered() bool { return slices.ContainsFunc(s.opts.Peers, isUnmetered) }

// Metered reports whether the next batch may go to a metered peer. During a trial (see route), a batch can go to either
// of two peers.
func (s *Sender) Metered() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	metered := func(peer int) bool { return peer != noPeer && !isUnmetered(s.opts.Peers[peer]) }
	return metered(s.route.current) || metered(s.route.nextTrial) || metered(s.route.fallback)
}

// BarMetered stops or allows the use of the metered peers, by this sender and by any Subscription with the same peers.
// A sender that is using a metered peer moves to the first unmetered peer. Call it only if HasUnmetered is true.
func (s *Sender) BarMetered(bar bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	barred := make([]bool, len(s.opts.Peers))
	for i, p := range s.opts.Peers {
		if p.Toll != nil {
			p.Toll.bar.Store(bar)
			barred[i] = bar
		}
	}
	before := s.route.current
	s.route.bar(barred)
	s.leave(before)
}
