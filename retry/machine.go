// Package retry decides when to send to a destination that may be failing.
//
// A [Machine] does no I/O and sets no timer. Its owner tells it the outcome of
// each send, the destination's condition and the time, and asks it whether to
// send now, to wait until some moment, or to hold. It stores those facts and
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
	Paused  State = "paused"  // the operator said so
	Held    State = "held"    // a send failed, and retries are off
	Waiting State = "waiting" // the condition is false
	Backoff State = "backoff" // a send failed; a trial follows the timer
	Ready   State = "ready"   // sending, or idle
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

// A Machine holds the retry state of one destination. It is not safe for
// concurrent use. Call [Machine.Decide] after telling it anything.
type Machine struct {
	policy Policy
	paused bool
	holds  bool
	outage outage
}

// An outage is everything that an acknowledgement wipes out.
type outage struct {
	failures  int
	timers    int       // how many were armed, which sets the length of the next
	armed     time.Time // when the latest timer started
	due       time.Time // when it ends, leaving Retry-After aside
	notBefore time.Time // the end of the receiver's Retry-After
	recovered bool      // a recovery has already skipped the timer
	requested bool      // the operator has asked for a trial
}

// New returns a machine that is [Ready].
func New(p Policy) *Machine {
	return &Machine{policy: p, holds: true}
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

// SetPaused stops or resumes sending. A pause does not stop the clock.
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

// Observe records whether the destination's condition holds; at first it does.
// The first recovery since the last acknowledgement skips the timer, though
// not a Retry-After.
func (m *Machine) Observe(now time.Time, holds bool) {
	recovery := holds && !m.holds
	m.holds = holds
	switch o := &m.outage; {
	case !recovery:
	case o.failures == 0:
		*o = outage{} // nothing failed, so there is nothing to back off from
	case !o.recovered && !o.requested: // a trial that is asked for needs no skipping
		o.recovered = true
		if o.due.After(now) {
			o.due = now
		}
	}
}

// RetryNow asks for one trial, whatever the timer says and even when [Held].
// It is ignored while paused. While the condition is false, the trial waits
// for it: the machine is [Waiting], held or not, so that its owner probes.
// It reports whether a trial will follow.
func (m *Machine) RetryNow() bool {
	heeded := !m.paused && m.outage.failures > 0
	m.outage.requested = m.outage.requested || heeded
	return heeded
}

// Failures returns the number of failed sends since the last acknowledgement.
func (m *Machine) Failures() int { return m.outage.failures }

// Decide says what to do at now. A trial stays on offer until its outcome is
// reported, so asking twice gives the same answer. While [Waiting], a timer
// that has run out is replaced by the next longer one, at no cost in failures.
func (m *Machine) Decide(now time.Time) Decision {
	o := &m.outage
	held := o.failures > 0 && !m.policy.Enabled
	expired := !now.Before(o.until())
	switch {
	case m.paused:
		return Decision{State: Paused}
	case held && !o.requested:
		return Decision{State: Held}
	case !m.holds:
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
