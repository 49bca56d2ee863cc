package dispatch

import (
	"cmp"
	"slices"
	"time"

	"github.com/relay/relay/internal/deliver/queue"
)

// A class is messages that share slots. The next slot goes to the class with the fewest leases, so
// one whose calls are slow cannot take them all.
type class uint8

const (
	oldest  class = iota // from the front of the queue
	newest               // from its far end, while calls are slow
	freed                // whose key has come free
	retried              // that failed on their own
	classes
)

// slowCall is how long a call must take to be slow. It must also have failed, or have taken ten times
// as long as the quickest lately.
const slowCall = time.Second

// A schedule picks the next message while the destination works.
type schedule struct {
	runnable [sources][]*Message // those from the queue in its order, or nearly so
	leases   [classes]int
	suspects int // leases of retries, and of messages that arrived with slow ones
	turn     class
	started  uint64    // leases so far, which numbers them
	leasedAt time.Time // the latest

	lastTook  time.Duration
	quickest  time.Duration // among the calls that passed lately; zero: none has
	slowUntil time.Time     // calls count as slow until then
	slowBegan time.Time     // when the latest slow call began
}

// Leased returns how many leases are out.
func (d *Dispatcher) Leased() (n int) {
	for _, count := range d.leases {
		n += count
	}
	return n
}

// Runnable returns how many messages in the window wait for nothing but a lease.
func (d *Dispatcher) Runnable() (n int) {
	for _, list := range d.runnable {
		n += len(list)
	}
	return n
}

func (d *Dispatcher) makeRunnable(m *Message) { d.runnable[m.source] = append(d.runnable[m.source], m) }

// putBack returns a message whose call failed to its place among the runnable.
func (d *Dispatcher) putBack(m *Message) {
	list := &d.runnable[m.source]
	i, _ := slices.BinarySearchFunc(*list, m, func(a, b *Message) int { return cmp.Compare(a.order(), b.order()) })
	*list = slices.Insert(*list, i, m)
	m.state = waiting
}

// unschedule reports whether m was runnable.
func (d *Dispatcher) unschedule(m *Message) bool {
	list := &d.runnable[m.source]
	switch i := slices.Index(*list, m); {
	case i < 0:
		return false
	case i <= len(*list)/2: // the shorter side moves
		copy((*list)[1:], (*list)[:i])
		(*list)[0] = nil
		*list = (*list)[1:]
	default:
		*list = slices.Delete(*list, i, i+1)
	}
	return true
}

// unscheduleAll returns the runnable messages that pick is true for, which are then not runnable.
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

// A Gate says what the destination's retry state allows.
type Gate uint8

// The states of the gate.
const (
	Shut      Gate = iota
	Open           // the destination works, as far as is known
	Trial          // it failed, and its timer has ended
	TimerRuns      // it failed, and nothing but its timer is against a call
)

// Lease returns the next message to call, or nil. It asks allow first, which may refuse the message.
// The caller must pass the call's reply to Reply, or else call Cancel.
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

// beginLease gives a slot to a message that has been taken from the runnable ones.
func (d *Dispatcher) beginLease(m *Message, class class, trial bool, now time.Time) {
	if !d.settings.Fetched { // a call keeps the envelope until it ends, so a later copy would free nothing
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

// disposeOf parks a runnable message that must not be called, and reports whether it did.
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

// Sweep parks the waiting messages that have expired, that have lost their topic, or that stop_when
// applies to. It reports whether stop_when took any.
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
			if m == nil || !due(m) || !d.unschedule(m) { // the next of its key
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

// pick returns the next message of the class that has the fewest leases, and takes turns among equals.
func (d *Dispatcher) pick(now time.Time) (picked *Message, from class) {
	slots := d.settings.Slots
	for i := range classes {
		c := (d.turn + 1 + i) % classes
		m := d.candidate(c, now)
		if m == nil || (picked != nil && d.leases[c] >= d.leases[from]) {
			continue
		}
		if slots > 1 && d.isSuspect(m, now) && d.suspects >= slots-max(slots/4, 1) {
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
		return last(d.runnable[fromQueue]) // to find out whether all are slow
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

// endLease frees a message's slot.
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

// timeCall notes how long a call took, and whether it was slow.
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
	if passed { // it falls at once, and rises by a sixteenth of the way
		before := cmp.Or(d.quickest, took)
		d.quickest = max(min(took, before+(took-before)/16), 1)
	}
}
