// Package retry decides when to send to a destination that may be failing.
//
// A [Machine] does no I/O and sets no timer. Its owner reports the outcome of each send, the destination's condition
// and the time. The owner then asks whether to send now, to wait until some moment, or to stop. The machine stores
// those facts, and derives its [State] from them.
//
// Nothing is sent while the destination is paused or its condition is false. Only an acknowledged send resets the
// backoff. So the delays keep growing for a receiver that goes up and down, or that passes its check but fails sends.
//
// A wait that the receiver asked for with Retry-After ends early in only three cases: a send is acknowledged,
// [Machine.RetryNow] is called, or retries are switched on.
package retry

import "time"

// A State says why a destination is or is not being sent to.
type State string

// The values of State. If several apply, the first in this list is reported.
const (
	Paused  State = "paused"  // an operator has paused the destination
	Held    State = "held"    // a send failed, and retries are off
	Waiting State = "waiting" // the condition is false
	Backoff State = "backoff" // a send failed; one more send is tried when the retry delay ends
	Ready   State = "ready"   // the destination is sending, or has nothing to send
)

// A Decision is what the owner of a [Machine] should do now.
type Decision struct {
	State State
	// Send is true if the owner may send to the destination now.
	Send bool
	// Trial is true if sending is allowed only as a test after a failure. The owner must make one attempt, and report
	// its outcome before making another.
	Trial bool
	// Until is when to call [Machine.Decide] again. Zero means no timer.
	Until time.Time
	// Delay is the full length of the wait that ends at Until, including the part that has already passed.
	Delay time.Duration
}

// A Machine keeps the retry state of one destination. It is not safe for concurrent
// use. Call [Machine.Decide] after each method that reports something to the machine.
type Machine struct {
	policy       Policy
	paused       bool
	conditionMet bool
	outage       outage
}

// An outage is the retry state that has built up since the last successful send. The next successful send resets all of
// it.
type outage struct {
	failures  int
	timers    int       // how many retry timers were started in this outage; each is longer than the last
	armed     time.Time // when the latest timer started
	due       time.Time // when the latest timer ends, not counting a Retry-After
	notBefore time.Time // when the wait ends that the receiver asked for with Retry-After
	// recovered is true if the retry timer was already ended early because the condition became true. That is allowed
	// only once in an outage.
	recovered bool
	requested bool // if set, the operator has asked for one send now, without waiting for the timer
}

// New returns a machine that is [Ready].
func New(p Policy) *Machine {
	return &Machine{policy: p, conditionMet: true}
}

// SetPolicy changes the policy. If it switches retries on after a failure, one send is allowed at once. If the new Max
// is shorter than the running retry timer, the timer is shortened.
func (m *Machine) SetPolicy(p Policy) {
	o := &m.outage
	if p.Enabled != m.policy.Enabled {
		o.requested = p.Enabled && o.failures > 0
	}
	if o.due.Sub(o.armed) > p.normalized().Max {
		o.due = o.armed.Add(p.backoff(o.timers))
	}
	m.policy = p
}

// SetPaused stops or resumes sending. The retry timer keeps running during a pause.
func (m *Machine) SetPaused(paused bool) { m.paused = paused }

// Failed records a failed send, and starts the next, longer timer. retryAfter
// is the wait that the receiver asked for, or zero.
func (m *Machine) Failed(now time.Time, retryAfter time.Duration) {
	o := &m.outage
	o.failures++
	o.requested = false
	if retryAfter > 0 {
		o.notBefore = later(o.notBefore, now.Add(m.policy.obey(retryAfter)))
	}
	m.arm(now)
}

// Succeeded records that the destination acknowledged a send. This resets the backoff.
func (m *Machine) Succeeded() { m.outage = outage{} }

// Observe records whether the destination's condition is true. A new machine assumes that the condition is true. When
// the condition changes from false to true, the retry timer ends at once. This happens only once between two successful
// sends, and does not shorten a wait that the receiver asked for with Retry-After.
func (m *Machine) Observe(now time.Time, conditionMet bool) {
	recovery := conditionMet && !m.conditionMet
	m.conditionMet = conditionMet
	switch o := &m.outage; {
	case !recovery:
	case o.failures == 0:
		*o = outage{} // no send has failed, so no backoff is needed
	// A send that the operator requested ignores the timer anyway, so there is no need to end the timer for it.
	case !o.recovered && !o.requested:
		o.recovered = true
		if o.due.After(now) {
			o.due = now
		}
	}
}

// RetryNow asks for one trial send, even if the retry timer is running or the machine is [Held]. It returns false, and
// does nothing, if the machine is paused or no send has failed. While the condition is false, the trial send is
// postponed. The machine is then [Waiting], so that its owner keeps checking the condition.
func (m *Machine) RetryNow() bool {
	heeded := !m.paused && m.outage.failures > 0
	m.outage.requested = m.outage.requested || heeded
	return heeded
}

// Failures returns the number of failed sends since the last acknowledgement.
func (m *Machine) Failures() int { return m.outage.failures }

// Decide says what to do at the time now. Once it allows a trial send after a failure, it keeps allowing that send
// until the outcome is reported. So asking twice gives the same answer. In the state [Waiting], a timer that has ended
// is replaced by the next longer timer, and no failure is counted.
func (m *Machine) Decide(now time.Time) Decision {
	o := &m.outage
	held := o.failures > 0 && !m.policy.Enabled
	expired := !now.Before(o.until())
	switch {
	case m.paused:
		return Decision{State: Paused}
	case held && !o.requested:
		return Decision{State: Held}
	case !m.conditionMet:
		if expired {
			m.arm(now)
		}
		return o.wait(Waiting)
	case held:
		return Decision{State: Held, Send: true, Trial: true}
	case o.failures == 0:
		return Decision{State: Ready, Send: true}
	case expired || o.requested:
		return Decision{State: Backoff, Send: true, Trial: true}
	default:
		return o.wait(Backoff)
	}
}

func (m *Machine) arm(now time.Time) {
	o := &m.outage
	o.timers++
	o.armed = now
	o.due = now.Add(m.policy.backoff(o.timers))
}

func (o *outage) until() time.Time { return later(o.due, o.notBefore) }

func (o *outage) wait(state State) Decision {
	return Decision{State: state, Until: o.until(), Delay: o.until().Sub(o.armed)}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
