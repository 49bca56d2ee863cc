// Package retry decides when to send to a destination that may be failing.
//
// A [Machine] does no I/O and sets no timer. Its owner reports the outcome of each
// send, the destination's condition and the time. The owner then asks whether to send
// now, to wait until some moment, or to stop. The machine stores those facts, and
// derives its [State] from them.
//
// Nothing is sent while paused or while the condition is false. Only an
// acknowledgement resets the backoff that failures have built up, so a
// receiver that flaps, or looks healthy and fails sends, is still backed off.
// Only an acknowledgement, [Machine.RetryNow] or switching retries on cuts a
// Retry-After short.
package retry

import "time"

// A State says why a destination is or is not being sent to.
type State string

// The states, of which the first that applies is the one reported.
const (
	Paused  State = "paused"  // an operator has paused the destination
	Held    State = "held"    // a send failed, and retries are off
	Waiting State = "waiting" // the condition is false
	Backoff State = "backoff" // a send failed; one trial is made when the timer ends
	Ready   State = "ready"   // the destination is sending, or has nothing to send
)

// A Decision is what the owner of a [Machine] should do now.
type Decision struct {
	State State
	// Send allows sending.
	Send bool
	// Trial means that Send follows a failure: make one attempt, and report
	// its outcome before making another.
	Trial bool
	// Until is when to call [Machine.Decide] again. Zero means no timer.
	Until time.Time
	// Delay is the whole length of the timer that ends at Until.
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

// An outage is the state that failures build up. An acknowledgement resets all of it.
type outage struct {
	failures  int
	timers    int       // how many timers were started; each is longer than the last
	armed     time.Time // when the latest timer started
	due       time.Time // when the latest timer ends, not counting a Retry-After
	notBefore time.Time // the end of the receiver's Retry-After
	recovered bool      // a recovery has already skipped the timer
	requested bool      // the operator has asked for a trial
}

// New returns a machine that is [Ready].
func New(p Policy) *Machine {
	return &Machine{policy: p, conditionMet: true}
}

// SetPolicy changes the policy. Switching retries on asks for a trial at once,
// and a lower Max shortens the running timer.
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

// Succeeded records an acknowledgement, which resets the backoff.
func (m *Machine) Succeeded() { m.outage = outage{} }

// Observe records whether the destination's condition is true. A new machine assumes
// that it is. The first change from false to true since the last acknowledgement skips
// the retry timer, but not a Retry-After.
func (m *Machine) Observe(now time.Time, conditionMet bool) {
	recovery := conditionMet && !m.conditionMet
	m.conditionMet = conditionMet
	switch o := &m.outage; {
	case !recovery:
	case o.failures == 0:
		*o = outage{} // nothing failed, so there is nothing to back off from
	case !o.recovered && !o.requested: // a requested trial already ignores the timer
		o.recovered = true
		if o.due.After(now) {
			o.due = now
		}
	}
}

// RetryNow asks for one trial, even if the timer is running or the machine is [Held].
// It reports whether a trial will follow: none does while paused, or if no send has
// failed. While the condition is false, the trial waits. The machine is then
// [Waiting], so that its owner keeps checking the condition.
func (m *Machine) RetryNow() bool {
	heeded := !m.paused && m.outage.failures > 0
	m.outage.requested = m.outage.requested || heeded
	return heeded
}

// Failures returns the number of failed sends since the last acknowledgement.
func (m *Machine) Failures() int { return m.outage.failures }

// Decide says what to do at the time now. It keeps allowing a trial until the trial's
// outcome is reported, so asking twice gives the same answer. While [Waiting], a timer
// that has ended is replaced by the next longer one, and no failure is counted.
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
