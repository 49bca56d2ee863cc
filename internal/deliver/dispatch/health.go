package dispatch

import (
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/relay/relay/internal/sink"
)

const (
	// maxStreak is how many calls in a row may fail on their own before the destination is doubted.
	maxStreak = 8
	// provenFor is how long after a delivery a run of failures is put down to the messages, once a
	// trial has shown such a run to be their fault.
	provenFor = 10 * time.Second
	// trialEvery spaces trials that overlap, and those that do not wait for the timer.
	trialEvery = time.Second
	// roundTime is how long a round goes on starting trials.
	roundTime = 2 * time.Second
	// refusalsToReport is how many messages in a row must be refused for status to say that all are.
	refusalsToReport = 10
)

// health tells the destination's failures from those of single messages.
//
// A failure that may be the destination's begins a round: a few trials, one at a time, with messages
// that have not been tried. One that passes ends the doubt. If none does, the destination backs off,
// and each end of its timer begins another round.
type health struct {
	allowed int // leases at once; it ramps up after a failure

	passed   uint64 // the highest number of a lease that was delivered
	passedAt time.Time
	streak   int // failures since then
	untried  int // of which first attempts
	refusals int
	refusal  sink.Reply

	proven       bool // a trial has passed behind a run of messages that failed on their own
	provenStatus int  // a status that usually is the destination's has turned out to be about one message

	cause     *sink.Reply // of the present doubt or backoff
	blamed    uint64      // leases up to this number were out when it was last noted
	round     *round
	backOff   bool // the driver has yet to hear of it
	backoffs  int  // since the last delivery
	trials    int  // that are out
	trialAt   time.Time
	trialsRun uint64
	newest    uint64 // one more than the highest position that has had a trial
}

// A round is some trials in a row.
type round struct {
	left    int
	began   time.Time // zero until the backlog has been sampled
	retries bool      // its next trial may be of a message that has been tried

	triedLast bool // it has had its trial of lastUntried
}

// aboutOneMessage reports whether a failure could be about one message, as a 404 could.
func aboutOneMessage(r *sink.Reply) bool {
	return r.Outcome == sink.Failed || (r.Status != 0 && r.Status != http.StatusTooManyRequests && r.RetryAfter == 0)
}

// roundSize returns how many trials a failure is worth.
func (d *Dispatcher) roundSize(r *sink.Reply) int {
	switch {
	case r == nil || !aboutOneMessage(r) || !d.settings.Policy.Enabled:
		return 1
	case r.Outcome == sink.Failed:
		return 32
	case r.Status == http.StatusServiceUnavailable || r.Status == http.StatusUnauthorized || d.settings.Slots == 1:
		return 1
	}
	return 4
}

// delivered notes that the destination has taken a message. It reports whether that ends a backoff:
// it does not if the call began before the destination asked for a pause.
func (d *Dispatcher) delivered(m *Message, now time.Time) (works bool) {
	if m.Content.Attempts > 1 { // so the earlier failures were an outage
		d.proven = false
		d.provenStatus = 0
	} else if d.cause != nil && d.cause.Outcome == sink.Failed {
		d.proven = true
		d.allowed = d.settings.Slots
	}
	d.passed = max(d.passed, m.number)
	d.passedAt = now
	d.refusals = 0
	return d.answered(m)
}

func (d *Dispatcher) answered(m *Message) (works bool) {
	d.allowed = min(max(d.allowed, d.Leased()+1)+1, d.settings.Slots)
	if d.cause != nil && d.cause.RetryAfter > 0 && m.number <= d.blamed {
		return false
	}
	d.streak = 0
	d.untried = 0
	d.backoffs = 0
	d.cause = nil
	d.round = nil
	d.backOff = false
	return true
}

// ownFault reports whether a failure is the message's, so that it waits on a timer of its own.
func (d *Dispatcher) ownFault(m *Message, r *sink.Reply, now time.Time) bool {
	switch {
	case !d.settings.Policy.Enabled || d.settings.Fetched:
		return d.settings.Fetched
	case r.Outcome == sink.Failed:
		return true
	case m.failure != nil && d.passed > m.failedAt: // others have passed since it last failed
		if aboutOneMessage(r) && m.failure.Error() == r.Err.Error() {
			d.provenStatus = r.Status
			d.allowed = d.settings.Slots
		}
		return true
	case !aboutOneMessage(r) || d.cause != nil:
		return false
	case r.Status == d.provenStatus && now.Sub(d.passedAt) < provenFor:
		return true
	}
	return (r.Status == http.StatusNotFound || r.Status == http.StatusForbidden) && m.Content.Error == r.Err.Error()
}

// failed counts a failure against the destination.
func (d *Dispatcher) failed(m *Message, r sink.Reply, own bool, retrying uint64, now time.Time) {
	lately := d.passed > 0 && now.Sub(d.passedAt) < provenFor
	if m.Content.Attempts == 1 {
		d.streak++
		d.untried++
	} else if !lately && retrying >= maxStreak { // a few that fail for ever say nothing of the destination
		d.streak++
	}
	proven := d.proven || (r.Status == d.provenStatus && r.Outcome != sink.Failed)
	switch pause := r.RetryAfter > 0 && !own; {
	case d.cause != nil && pause && r.RetryAfter > d.cause.RetryAfter:
		d.blame(r)
	case d.cause != nil && (m.number <= d.blamed || d.round == nil): // calls that fail together are one failure
	case d.cause != nil:
		d.cause = &r
		if !aboutOneMessage(&r) || d.roundSize(&r) == 1 {
			d.blame(r)
		}
	case own && (d.streak < maxStreak || (lately && proven)):
	case own || (d.passed > 0 && aboutOneMessage(&r) && d.settings.Slots > 1 && d.settings.Policy.Enabled):
		d.round = &round{left: d.roundSize(&r)}
		d.cause = &r
		d.blamed = d.started
		d.allowed = 1
	default:
		d.blame(r)
	}
}

func (d *Dispatcher) blame(r sink.Reply) {
	d.cause = &r
	d.blamed = d.started
	d.allowed = 1
	d.round = nil
	d.backOff = true
	d.backoffs++
}

// BackOff returns the failure for which the destination must back off, once.
func (d *Dispatcher) BackOff() (r sink.Reply, ok bool) {
	ok = d.backOff
	d.backOff = false
	if ok {
		r = *d.cause
	}
	return r, ok
}

// Streak returns how many calls in a row have failed, if the destination is backed off though each
// of those could have been its message's fault, and else zero.
func (d *Dispatcher) Streak() int {
	if d.cause == nil || d.cause.Outcome != sink.Failed || d.streak < maxStreak {
		return 0
	}
	return d.streak
}

// RefusesAll returns the latest refusal if every message has been refused lately.
func (d *Dispatcher) RefusesAll() (r sink.Reply, count int) {
	if d.refusals < refusalsToReport {
		return r, 0
	}
	return d.refusal, d.refusals
}

// pickTrial returns the next trial of the round, and begins or ends the round as need be.
func (d *Dispatcher) pickTrial(now time.Time) *Message {
	if d.round == nil {
		if d.backOff {
			return nil
		}
		d.round = &round{left: d.roundSize(d.cause), retries: true}
	}
	r := d.round
	if r.began.IsZero() && d.needsSample() {
		return nil
	}
	if d.trials > 0 && now.Sub(d.trialAt) < trialEvery {
		return nil
	}
	var m *Message
	over := !r.began.IsZero() && now.Sub(r.began) >= roundTime
	if r.left > 0 && !over {
		m = d.chooseTrial(r)
	}
	switch {
	case over && d.cause != nil && d.cause.Outcome == sink.Failed:
		// The round's trials may hang, and must not keep new messages from theirs.
		d.blame(*d.cause)
	case m != nil || d.trials > 0:
	case r.retries && r.began.IsZero(): // the timer has ended, and the next message to come will be the trial
	case d.cause == nil: // the backoff was an earlier run's
		d.round = nil
	default:
		d.blame(*d.cause)
	}
	return m
}

// keepsOrder reports whether even messages with no key keep their order: with one slot, through the first backoff.
func (d *Dispatcher) keepsOrder() bool { return d.settings.Slots == 1 && d.backoffs <= 1 }

func (d *Dispatcher) chooseTrial(r *round) *Message {
	if d.keepsOrder() && r.retries && first(d.runnable[fromQueue]) != nil {
		return first(d.runnable[fromQueue])
	}
	if m := d.newestUntried(); m != nil {
		return m
	}
	if m := d.lastUntried(); m != nil && !r.triedLast && r.left > 1 { // The last trial is left for anyUntried.
		r.triedLast = true
		return m
	}
	if m := d.anyUntried(); m != nil || !r.retries {
		return m
	}
	var least *Message
	for _, list := range d.runnable {
		for _, m := range list {
			if least == nil || m.Content.Attempts < least.Content.Attempts {
				least = m
			}
		}
	}
	return least
}

// newestUntried returns the newest message, unless a trial has been as far.
func (d *Dispatcher) newestUntried() *Message {
	for _, s := range []source{fromSample, fromQueue} {
		if m := last(d.runnable[s]); m != nil && m.Content.Attempts == 0 && m.Position() >= d.newest {
			return m
		}
	}
	return nil
}

// lastUntried returns the newest message that has not been tried, even if a newer one has. So the trials of
// successive rounds go back from the end, and a few bad messages there do not hide the good ones before them.
func (d *Dispatcher) lastUntried() *Message {
	for _, s := range []source{fromSample, fromQueue} {
		for _, m := range slices.Backward(d.runnable[s]) {
			if m.Content.Attempts == 0 {
				return m
			}
		}
	}
	return nil
}

// anyUntried returns a message that has not been tried. Successive ones are spread evenly over the
// backlog, by steps of the golden ratio, so a run of good messages is found wherever it lies.
func (d *Dispatcher) anyUntried() *Message {
	var near, far []*Message
	for s, list := range d.runnable {
		for _, m := range list {
			if m.Content.Attempts > 0 && source(s) != fromBehind {
				continue
			}
			if source(s) == fromSample {
				far = append(far, m)
			} else if m.failure == nil {
				near = append(near, m)
			}
		}
	}
	_, part := math.Modf(float64(d.trialsRun) * math.Phi)
	if len(far) > 0 {
		at := part*float64(uint64(len(near))+max(d.unread, 1)) - float64(len(near))
		if at >= 0 || len(near) == 0 {
			share := max(at, 0) / float64(max(d.unread, 1))
			span := last(far).Position() - far[0].Position()
			return nearest(far, far[0].Position()+uint64(share*float64(span)))
		}
		return near[min(int(at+float64(len(near))), len(near)-1)]
	}
	if len(near) == 0 {
		return nil
	}
	return near[int(part*float64(len(near)))]
}

// nearest returns the first of some messages, in the queue's order, that is at or after a position.
func nearest(messages []*Message, position uint64) *Message {
	for _, m := range messages {
		if m.Position() >= position {
			return m
		}
	}
	return last(messages)
}

// pickEarlyTrial returns a message that has arrived during a backoff, if it should not wait for the
// timer: the failures could have been the other messages' own.
func (d *Dispatcher) pickEarlyTrial(now time.Time) *Message {
	if !d.TriesEarly() || now.Sub(d.trialAt) < trialEvery {
		return nil
	}
	return d.newestUntried()
}

// TriesEarly reports whether a new message gets a trial within about a second, whatever the timer says.
func (d *Dispatcher) TriesEarly() bool {
	const few = 3
	return d.cause != nil && d.round == nil && aboutOneMessage(d.cause) &&
		(d.cause.Outcome == sink.Failed || (d.untried < few && !d.keepsOrder()))
}

func (d *Dispatcher) trialStarted(m *Message, now time.Time) {
	d.trials++
	d.trialAt = now
	d.trialsRun++
	if m.queued() {
		d.newest = max(d.newest, m.Position()+1)
	}
	if r := d.round; r != nil {
		r.left--
		if r.began.IsZero() {
			r.began = now
		}
		r.retries = r.retries && d.cause != nil && d.cause.Outcome == sink.Failed // those wait on their own timers
	}
}
