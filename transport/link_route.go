package transport

import (
	"slices"
	"time"
)

const (
	// failoverAfter is how many failed sends in a row make the sender move to the next peer.
	failoverAfter = 2

	// The wait before a peer's next trial starts at firstTrialWait, and doubles up to lastTrialWait.
	firstTrialWait = time.Second
	lastTrialWait  = 15 * time.Second

	noPeer = -1
)

// A route chooses which peer of a list gets the batches. It does no I/O, and the Sender's mutex guards it.
//
// A peer can be healthy and still fail every batch, for example when one of its destinations is full. So once the
// sender has left a peer for failed sends, health alone does not bring the sender back. Under PreferFirst the peer
// gets a trial: one batch. If the trial fails, that batch goes straight to the peer that was in use before.
type route struct {
	preferFirst bool
	peers       []standing

	current  int
	failures int  // how many sends to the current peer have failed in a row
	refuses  bool // the current peer has answered a batch with an error, and has taken none since

	nextTrial  int // the peer that gets the next batch as a trial, or noPeer
	fallback   int // during a trial, the peer that was current before; otherwise noPeer
	trialBegan time.Time
}

// A standing says how a peer's latest sends went. It is zero unless the sender left the peer because sends failed.
type standing struct {
	failing   bool
	trialWait time.Duration
	trialAt   time.Time // the earliest time for the next trial
}

func newRoute(peers int, preferFirst bool) route {
	return route{preferFirst: preferFirst, peers: make([]standing, peers), nextTrial: noPeer, fallback: noPeer}
}

func (r *route) moveTo(peer int) {
	if peer == r.current {
		return
	}
	r.current = peer
	r.failures = 0
	r.refuses = false
	r.nextTrial = noPeer
	r.fallback = noPeer
}

// sending is called before a batch with messages goes to the current peer. It begins a trial, if one is planned.
func (r *route) sending(now time.Time) {
	if r.nextTrial == noPeer {
		return
	}
	before := r.current
	r.moveTo(r.nextTrial)
	r.fallback = before
	r.trialBegan = now
}

// took records that the current peer has stored a batch's messages.
func (r *route) took() {
	r.peers[r.current] = standing{}
	r.failures = 0
	r.refuses = false
	r.fallback = noPeer
}

// answered records that the current peer has answered without storing anything. This resets the count of failures,
// unless the peer has refused a batch since it last took one.
func (r *route) answered() {
	if !r.refuses {
		r.failures = 0
	}
}

// failed records a failed send to the current peer, and reports whether the send was a trial.
func (r *route) failed(refused bool, now time.Time) (trial bool) {
	r.failures++
	r.refuses = r.refuses || refused
	trial = r.fallback != noPeer
	if !trial && r.failures < failoverAfter {
		return false
	}
	peer := &r.peers[r.current]
	peer.failing = true
	peer.trialWait = min(max(2*peer.trialWait, firstTrialWait), lastTrialWait)
	wait := peer.trialWait
	next := (r.current + 1) % len(r.peers)
	if trial {
		next = r.fallback
		wait = max(wait, 10*now.Sub(r.trialBegan)) // trials that time out take at most a tenth of the link's time
	}
	peer.trialAt = now.Add(wait)
	r.failures = 0
	r.moveTo(next)
	return trial
}

// candidates returns all peers, best first. The order normally starts at the current peer and wraps around. Under
// PreferFirst, the peers that are not failing come first, in the order of the list.
func (r *route) candidates() (order []int) {
	for i, peer := range r.peers {
		if r.preferFirst && !peer.failing {
			order = append(order, i)
		}
	}
	for n := range r.peers {
		if i := (r.current + n) % len(r.peers); !slices.Contains(order, i) {
			order = append(order, i)
		}
	}
	return order
}

// earlier returns the peers that are listed before the current peer, except those whose next trial is not due yet.
func (r *route) earlier(now time.Time) (order []int) {
	for i, peer := range r.peers[:r.current] {
		if !now.Before(peer.trialAt) {
			order = append(order, i)
		}
	}
	return order
}

// returnTo moves to an earlier peer that has passed a health check, and reports whether it moved. If that peer's sends
// were failing, returnTo only plans a trial.
func (r *route) returnTo(peer int) bool {
	if r.peers[peer].failing {
		r.nextTrial = peer
		return false
	}
	r.moveTo(peer)
	return true
}

// down records that a peer has failed its health check. That explains the peer's failed sends, so the peer needs no
// trial: passing a health check is enough.
func (r *route) down(peer int) { r.peers[peer] = standing{} }
