package dispatch

import (
	"cmp"
	"slices"
	"time"

	"github.com/relay/relay/internal/deliver/queue"
)

// A class is a category of messages, used to share the slots (the leases allowed at once) fairly. The next free slot
// goes to the class with the fewest leases, so a class whose calls are slow cannot take all the slots.
type class uint8

const (
	oldest  class = iota // messages from the front of the queue
	newest               // messages from the end of the queue, which go ahead while calls are slow
	freed                // parked messages that no longer wait for an earlier message of their key
	retried              // parked messages whose call failed through their own fault, and whose retry is due
	classes
)

// slowCall is the least time that a call must take to count as slow. A slow call must also have failed, or have taken
// ten times as long as the quickest recent call.
const slowCall = time.Second

// A schedule holds the state for choosing the next message to lease while the destination is healthy.
type schedule struct {
	// runnable holds, for each source, the messages that are ready for a lease. Messages from the queue are in the
	// queue's order, or nearly so.
	runnable [sources][]*Message
	leases   [classes]int
	// suspects counts the active leases that are likely to be slow. These are the leases of retries and, while calls
	// are slow, of messages that arrived before the latest slow call began.
	suspects int
	turn     class
	started  uint64    // how many leases have begun; each lease takes this count as its serial number
	leasedAt time.Time // when the latest lease began

	lastTook  time.Duration
	quickest  time.Duration // about the shortest time of a recent successful call; zero if no call has succeeded
	slowUntil time.Time     // calls count as slow until this time
	slowBegan time.Time     // when the latest slow call began
}

// Leased returns how many leases are active.
func (d *Dispatcher) Leased() (n int) {
	for _, count := range d.leases {
		n += count
	}
	return n
}

// Runnable returns how many messages in memory are ready to be leased.
func (d *Dispatcher) Runnable() (n int) {
	for _, list := range d.runnable {
		n += len(list)
	}
	return n
}

func (d *Dispatcher) makeRunnable(m *Message) { d.runnable[m.source] = append(d.runnable[m.source], m) }

// putBack returns a message whose call failed to the list of messages that are ready for a lease, in its original
// order.
func (d *Dispatcher) putBack(m *Message) {
	list := &d.runnable[m.source]
	i, _ := slices.BinarySearchFunc(*list, m, func(a, b *Message) int { return cmp.Compare(a.order(), b.order()) })
	*list = slices.Insert(*list, i, m)
	m.state = waiting
}

// unschedule removes m from the list of messages that are ready for a lease. It reports whether m was in that list.
func (d *Dispatcher) unschedule(m *Message) bool {
	list := &d.runnable[m.source]
	switch i := slices.Index(*list, m); {
	case i < 0:
		return false
	case i <= len(*list)/2: // close the gap by moving the shorter part of the list
		copy((*list)[1:], (*list)[:i])
		(*list)[0] = nil
		*list = (*list)[1:]
	default:
		*list = slices.Delete(*list, i, i+1)
	}
	return true
}

// unscheduleAll removes each message for which pick is true from the lists of messages that are ready for a lease. It
// returns the removed messages.
func (d *Dispatcher) unscheduleAll(pick func(*Message) bool) (picked []*Message) {
	for s := range d.runnable {
		d.runnable[s] = slices.DeleteFunc(d.runnable[s], func(m *Message) bool {
			if pick(m) {
				picked = append(picked, m)
				return true
			}
			return false
		})
	}
	return picked
}

// A Gate says which calls the destination's retry state allows now.
type Gate uint8

// These values say which webhook calls may be made now. Shut allows no call.
const (
	Shut      Gate = iota
	Open           // the destination works, as far as is known
	Trial          // the destination has failed and its backoff timer has ended, so test calls may be made
	TimerRuns      // the destination has failed, and only its backoff timer still prevents a call
)

// Lease leases the next message to deliver and returns it, or returns nil. It first passes the message to allow, and
// returns nil if allow returns false. The caller must end the lease: pass the call's reply to Reply, or call Cancel.
func (d *Dispatcher) Lease(now time.Time, gate Gate, allow func(*Message) bool) *Message {
	for gate != Shut && d.Leased() < d.settings.Slots && d.fetchedBytes < fetchedBytes {
		var m *Message
		class := oldest
		trial := gate != Open || d.round != nil
		switch {
		case gate == TimerRuns:
			m = d.pickEarlyTrial(now)
		case trial:
			m = d.pickTrial(now)
		case d.Leased() < d.allowed:
			m, class = d.pick(now)
		}
		if m == nil {
			return nil
		}
		if d.disposeOf(m, now) {
			continue
		}
		if !allow(m) {
			return nil
		}
		d.unschedule(m)
		m.Content.Attempts++
		d.beginLease(m, class, trial, now)
		return m
	}
	return nil
}

// beginLease starts a lease of m. The caller must already have removed m from the list of messages that are ready for a
// lease. Set trial if the lease tests a failing destination.
func (d *Dispatcher) beginLease(m *Message, class class, trial bool, now time.Time) {
	// Copy the message out of shared memory now. A webhook call keeps the envelope until the call ends, so a later copy
	// would free nothing.
	if !d.settings.Fetched {
		d.copyOut(m)
	}
	d.countFetched(m, 1)
	d.started++
	d.leasedAt = now
	m.state = leased
	m.class = class
	m.trial = trial
	m.number = d.started
	m.began = now
	m.suspect = d.isSuspect(m, now)
	d.turn = class
	if m.suspect {
		d.suspects++
	}
	d.leases[class]++
	if trial {
		d.trialStarted(m, now)
	}
}

// disposeOf parks a message that is ready for a lease, if the message has expired or the destination no longer takes
// its topic. It reports whether it parked the message.
func (d *Dispatcher) disposeOf(m *Message, now time.Time) bool {
	switch {
	case !d.settings.Takes(m.Content.Topic):
		d.unschedule(m)
		d.park(m, queue.Moving(now))
	case m.Content.Expired(now):
		d.unschedule(m)
		d.park(m, queue.Expired())
	default:
		return false
	}
	return true
}

// Sweep parks the waiting messages that have expired, or whose topic the destination no longer takes. If stopWhen is
// set (the stop_when condition is true), the waiting messages that have already been tried become dead letters. Sweep
// reports whether stopWhen made any dead letter.
func (d *Dispatcher) Sweep(now time.Time, stopWhen bool) (stopped bool) {
	due := func(m *Message) bool {
		return m.Content.Expired(now) || !d.settings.Takes(m.Content.Topic) || (stopWhen && m.Content.Attempts > 0)
	}
	for _, m := range d.unscheduleAll(due) {
		for {
			if !d.disposeOf(m, now) {
				d.deadLetter(m, queue.Stopped(m.lastError()))
				stopped = true
			}
			m = first(d.running[m.key()])
			// Stop, unless parking this message has uncovered the next message of its key, which must be parked too.
			if m == nil || !due(m) || !d.unschedule(m) {
				break
			}
		}
	}
	return stopped
}

func (m *Message) lastError() string {
	if m.failure != nil {
		return m.failure.Error()
	}
	return m.Content.Error
}

func (d *Dispatcher) slow(now time.Time) bool { return now.Before(d.slowUntil) }

func (d *Dispatcher) isSuspect(m *Message, now time.Time) bool {
	return m.source == fromRetry || (d.slow(now) && !m.Content.Since.After(d.slowBegan))
}

// slowSlots returns how many of the leases that are allowed at once may go to calls that are likely to be slow.
func (d *Dispatcher) slowSlots() int { return d.settings.Slots - max(d.settings.Slots/4, 1) }

// pick returns the next message to lease, from the class (category of messages) that has the fewest active leases.
// Classes with equally few leases take turns.
func (d *Dispatcher) pick(now time.Time) (picked *Message, from class) {
	slots := d.settings.Slots
	for i := range classes {
		c := (d.turn + 1 + i) % classes
		m := d.candidate(c, now)
		if m == nil || (picked != nil && d.leases[c] >= d.leases[from]) {
			continue
		}
		if slots > 1 && d.isSuspect(m, now) && d.suspects >= d.slowSlots() {
			continue
		}
		picked = m
		from = c
	}
	return picked, from
}

func (d *Dispatcher) candidate(c class, now time.Time) *Message {
	slots := d.settings.Slots
	switch {
	case c == oldest:
		return first(d.runnable[fromQueue])
	case c == freed:
		return first(d.runnable[fromBehind])
	case c == retried && d.leases[retried] < max(slots/2, 1):
		return first(d.runnable[fromRetry])
	case c == newest && len(d.runnable[fromSample]) > 0:
		return last(d.runnable[fromSample])
	case c == newest && slots > 1 && d.slow(now):
		return last(d.runnable[fromQueue])
	case c == newest && slots >= 4 && d.lastTook >= slowCall && d.leases[newest] == 0:
		return last(d.runnable[fromQueue]) // try the newest message, to learn whether every message is slow
	}
	return nil
}

func first(list []*Message) *Message {
	if len(list) == 0 {
		return nil
	}
	return list[0]
}

func last(list []*Message) *Message { return first(list[max(len(list)-1, 0):]) }

// endLease removes m's lease from the counts of active leases, so that another lease can begin.
func (d *Dispatcher) endLease(m *Message) {
	d.countFetched(m, -1)
	d.grants.leave(m)
	d.leases[m.class]--
	if m.suspect {
		d.suspects--
	}
	if m.trial {
		d.trials--
	}
}

// timeCall records how long m's call took, and whether the call was slow. passed says whether the call succeeded.
func (d *Dispatcher) timeCall(m *Message, passed bool, now time.Time) {
	took := now.Sub(m.began)
	if m.source != fromRetry {
		d.lastTook = took
	}
	if took >= slowCall && m.source != fromRetry && (!passed || (d.quickest > 0 && took >= 10*d.quickest)) {
		d.slowUntil = now.Add(2 * took)
		if m.began.After(d.slowBegan) {
			d.slowBegan = m.began
		}
	}
	// A faster call lowers the estimate of the quickest call at once. A slower call raises it by a sixteenth of the
	// difference.
	if passed {
		before := cmp.Or(d.quickest, took)
		d.quickest = max(min(took, before+(took-before)/16), 1)
	}
}
