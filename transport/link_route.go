package transport

import (
	"slices"
	"time"
)

const (
	// failoverAfter is how many failed sends in a row make the sender move to the next peer.
	failoverAfter = 2

	// A trial is one batch that tests whether a failed peer works again. The wait before a peer's next trial starts at
	// firstTrialWait, and doubles after each failure, up to lastTrialWait.
	firstTrialWait = time.Second
	lastTrialWait  = 15 * time.Second

	noPeer = -1
)

// A route chooses which peer of a list gets the batches. It does no I/O, and the Sender's mutex guards it.
//
// A peer can pass health checks and still fail every batch, for example when one of its destinations is full. So if the
// sender has left a peer because sends failed, a passed health check does not bring the sender back. If PreferFirst is
// set, the peer gets a trial: one batch, as a test. If the trial fails, that batch is immediately sent to the peer that
// was in use before.
type route struct {
	preferFirst bool
	peers       []standing
	barred      []bool // for each peer, whether it must not be used now; at least one peer is not barred

	current  int
	failures int  // how many sends to the current peer have failed in a row
	refuses  bool // set if the current peer has answered a batch with an error, and has taken no batch since

	nextTrial  int // the failed peer to test with the next batch, or noPeer
	fallback   int // while a batch is testing a failed peer, the peer to go back to if the test fails; otherwise noPeer
	trialBegan time.Time
}

// A standing says how a peer's latest sends went. It is zero unless the sender left the peer because sends failed.
type standing struct {
	failing   bool
	trialWait time.Duration
	trialAt   time.Time // the earliest time at which a batch may be sent to test this failed peer
}

func newRoute(peers int, preferFirst bool) route {
	return route{
		preferFirst: preferFirst,
		peers:       make([]standing, peers),
		barred:      make([]bool, peers),
		nextTrial:   noPeer,
		fallback:    noPeer,
	}
}

// bar says which peers must not be used from now on. It ends any trial.
func (r *route) bar(barred []bool) {
	r.barred = barred
	r.nextTrial = noPeer
	r.fallback = noPeer
	if barred[r.current] {
		r.moveTo(slices.Index(barred, false))
	}
}

// following returns the first peer after the current peer that is not barred. That may be the current peer itself.
func (r *route) following() int {
	next := (r.current + 1) % len(r.peers)
	for r.barred[next] {
		next = (next + 1) % len(r.peers)
	}
	return next
}

func (r *route) moveTo(peer int) {
	if peer == r.current || r.barred[peer] {
		return
	}
	r.current = peer
	r.failures = 0
	r.refuses = false
	r.nextTrial = noPeer
	r.fallback = noPeer
}

// sending is called before a batch with messages is sent. If a failed peer is waiting to be tested (r.nextTrial),
// sending makes that peer current, so that the batch goes there.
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

// answered records that the current peer has answered without storing anything. This resets the count of failures. But
// the count stays if the peer has refused a batch and has stored no batch since.
func (r *route) answered() {
	if !r.refuses {
		r.failures = 0
	}
}

// failed records a failed send to the current peer, and may move to another peer. refused is true if the peer answered
// a batch of messages with an error. The result is true if the send was a trial: a test of a peer that had failed
// before.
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
	next := r.following()
	if trial {
		next = r.fallback
		// Wait at least ten times as long as the failed test of this peer took. Tests that time out then use at most a
		// tenth of the link's time.
		wait = max(wait, 10*now.Sub(r.trialBegan))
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

// earlier returns the peers that are listed before the current peer. It leaves out each peer that failed so recently
// that it may not be tested again yet.
func (r *route) earlier(now time.Time) (order []int) {
	for i, peer := range r.peers[:r.current] {
		if !now.Before(peer.trialAt) && !r.barred[i] {
			order = append(order, i)
		}
	}
	return order
}

// returnTo moves to a peer that is earlier in the list and has passed a health check. It reports whether it moved. If
// that peer's sends were failing, returnTo does not move: it only plans to test the peer with the next batch.
func (r *route) returnTo(peer int) bool {
	if r.barred[peer] {
		return false
	}
	if r.peers[peer].failing {
		r.nextTrial = peer
		return false
	}
	r.moveTo(peer)
	return true
}

// down records that a peer has failed its health check, and forgets the peer's failed sends. The outage explains those
// failures, so the sender may return as soon as the peer passes a health check, without first testing it with a batch.
func (r *route) down(peer int) { r.peers[peer] = standing{} }
