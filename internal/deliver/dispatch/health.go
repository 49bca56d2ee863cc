package dispatch

import (
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/relay/relay/internal/sink"
)

const (
	// maxStreak is how many calls in a row may fail, each seemingly through its message's fault, before the dispatcher
	// tests whether the whole destination is failing.
	maxStreak = 8
	// provenFor is how long after a delivery a series of failures is still blamed on the messages, and not on the
	// destination. It applies only if a test call has shown that an earlier series was the messages' fault.
	provenFor = 10 * time.Second
	// trialEvery is the least time between two trials (test calls to a failing destination). It applies if the earlier
	// trial is still running, or if the new trial does not wait for the backoff timer.
	trialEvery = time.Second
	// roundTime is how long a round (a series of test calls to a failing destination) may keep starting new calls.
	roundTime = 2 * time.Second
)

// health decides whether a failed call is the fault of the whole destination, or of one message.
//
// A failure that may be the destination's fault begins a round. A round is a few trials: test calls, made one at a
// time, with messages that have not been tried. If a trial succeeds, the destination works. If no trial succeeds, the
// destination backs off. Each time the backoff timer ends, another round begins.
type health struct {
	allowed int // the most leases at once for now; drops to 1 after a failure, then grows with each answer

	passed   uint64 // the highest serial number of a lease whose message was delivered
	passedAt time.Time
	streak   int // how many calls have failed since the destination last took or refused a message
	untried  int // how many of the current series of failures were a message's first attempt
	refusals int
	refusal  sink.Reply

	// proven is set if a test call has succeeded after a series of failures, which shows that those failures were the
	// fault of their messages.
	proven bool
	// provenStatus is an HTTP status that usually means that the whole destination is failing, but that has turned out
	// here to be about a single message.
	provenStatus int

	cause *sink.Reply // the failure that started the current test calls or backoff; nil if there is none
	// blamed is the serial number of the newest lease when the destination's failure was recorded. Failures of leases
	// up to this number count as part of that same failure.
	blamed    uint64
	round     *round
	backOff   bool // set if a backoff must begin, and the driver has not been told yet
	backoffs  int  // how many backoffs have begun since the destination last took or refused a message
	trials    int  // how many test calls are running
	trialAt   time.Time
	trialsRun uint64
	newest    uint64 // one more than the highest queue position whose message was used for a test call
}

// A round is a series of trials: test calls that find out whether a failing destination works.
type round struct {
	left    int
	began   time.Time // when the first test call began; zero before that, as while the backlog is being sampled
	retries bool      // if set, the next test call may use a message that has been tried before

	triedLast bool // set once this series of test calls has tried the newest untried message
}

// aboutOneMessage reports whether a failure could be about one message, as a 404 could.
func aboutOneMessage(r *sink.Reply) bool {
	return r.Outcome == sink.Failed || (r.Status != 0 && r.Status != http.StatusTooManyRequests && r.RetryAfter == 0)
}

// roundSize returns how many test calls to make after the failure r, before the destination backs off.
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

// delivered records that the destination has taken a message. It reports whether this ends a backoff. The backoff goes
// on if the call began before the destination asked for a pause with Retry-After.
func (d *Dispatcher) delivered(m *Message, now time.Time) (works bool) {
	if m.Content.Attempts > 1 { // a retry has succeeded, so the earlier failures were the destination's fault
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

// ownFault reports whether a failure is the fault of the message, and not of the destination. If so, only that message
// waits for a retry.
func (d *Dispatcher) ownFault(m *Message, r *sink.Reply, now time.Time) bool {
	switch {
	case !d.settings.Policy.Enabled || d.settings.Fetched:
		return d.settings.Fetched
	case r.Outcome == sink.Failed:
		return true
	// The destination has taken other messages since this message last failed.
	case m.failure != nil && d.passed > m.failedAt:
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

// failed records a failed call, and decides whether to test the destination or to back off. own says that the failure
// seems to be the message's fault. retrying is the number of parked messages that wait for a retry.
func (d *Dispatcher) failed(m *Message, r sink.Reply, own bool, retrying uint64, now time.Time) {
	lately := d.passed > 0 && now.Sub(d.passedAt) < provenFor
	if m.Content.Attempts == 1 {
		d.streak++
		d.untried++
	} else if !lately && retrying >= maxStreak {
		// Count a failed retry only if many messages are being retried. A few messages that always fail do not show
		// that the destination is failing.
		d.streak++
	}
	proven := d.proven || (r.Status == d.provenStatus && r.Outcome != sink.Failed)
	switch pause := r.RetryAfter > 0 && !own; {
	case d.cause != nil && pause && r.RetryAfter > d.cause.RetryAfter:
		d.blame(r)
	// This call was already running when the destination's failure was recorded. Calls that overlap count as one
	// failure, so there is nothing more to record.
	case d.cause != nil && (m.number <= d.blamed || d.round == nil):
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

// BackOff returns the failure for which the destination must now back off. Each failure is returned only once. ok is
// false if there is no new failure.
func (d *Dispatcher) BackOff() (r sink.Reply, ok bool) {
	ok = d.backOff
	d.backOff = false
	if ok {
		r = *d.cause
	}
	return r, ok
}

// Streak returns how many calls in a row have failed, if that series is why the destination is being tested or backs
// off. This is the case where each failure alone could have been its message's fault. In every other case Streak
// returns zero.
func (d *Dispatcher) Streak() int {
	if d.cause == nil || d.cause.Outcome != sink.Failed || d.streak < maxStreak {
		return 0
	}
	return d.streak
}

// RefusesAll returns the latest refusal and the number of refusals, if the destination has refused at least
// sink.RefusalsToReport messages since its last delivery. Otherwise count is zero.
func (d *Dispatcher) RefusesAll() (r sink.Reply, count int) {
	if d.refusals < sink.RefusalsToReport {
		return r, 0
	}
	return d.refusal, d.refusals
}

// pickTrial returns the message for the next test call to a failing destination, or nil. It begins or ends the round
// (the series of test calls) when needed.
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
		// The round's time is over. End the round now, because its test calls may hang, and new messages must still get
		// test calls.
		d.blame(*d.cause)
	case m != nil || d.trials > 0:
	// The backoff timer has ended, but there is no message for a test call. Wait for the next message to arrive.
	case r.retries && r.began.IsZero():
	case d.cause == nil: // the backoff began before this dispatcher was created
		d.round = nil
	default:
		d.blame(*d.cause)
	}
	return m
}

// keepsOrder reports whether even messages with no key must be delivered in order. That is so if only one lease is
// allowed at a time, until the second backoff in a row begins.
func (d *Dispatcher) keepsOrder() bool { return d.settings.Slots == 1 && d.backoffs <= 1 }

func (d *Dispatcher) chooseTrial(r *round) *Message {
	if d.keepsOrder() && r.retries && first(d.runnable[fromQueue]) != nil {
		return first(d.runnable[fromQueue])
	}
	if m := d.newestUntried(); m != nil {
		return m
	}
	// Do not pick the message for the last test call before a backoff here. That one is picked from the whole backlog.
	if m := d.lastUntried(); m != nil && !r.triedLast && r.left > 1 {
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

// newestUntried returns the newest message that is ready for a lease. It returns nil if that message has been tried, or
// if a test call has already used a message at the same or a later position.
func (d *Dispatcher) newestUntried() *Message {
	for _, s := range []source{fromSample, fromQueue} {
		if m := last(d.runnable[s]); m != nil && m.Content.Attempts == 0 && m.Position() >= d.newest {
			return m
		}
	}
	return nil
}

// lastUntried returns the newest message that has not been tried, even if a newer message has been tried. So successive
// test calls move backward from the end of the queue, and a few bad messages at the end do not hide the good messages
// before them.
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

// anyUntried returns a message that has not been tried, or nil. Successive results are spread evenly over the backlog,
// by steps of the golden ratio. So a series of good messages is found wherever it is in the backlog.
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

// nearest returns the first of the messages that is at or after a position, or the last message if none is. The
// messages must be in the queue's order.
func nearest(messages []*Message, position uint64) *Message {
	for _, m := range messages {
		if m.Position() >= position {
			return m
		}
	}
	return last(messages)
}

// pickEarlyTrial returns a message that should be tried before the backoff timer ends, or nil. Such an early test is
// useful if the earlier failures could have been the fault of their messages.
//
// A message that has arrived during the backoff goes first. While calls hang, any other untried message may follow.
// A round then has time for only two test calls, so rounds alone would take an hour to find a good message among 200.
func (d *Dispatcher) pickEarlyTrial(now time.Time) *Message {
	if !d.TriesEarly() || now.Sub(d.trialAt) < trialEvery {
		return nil
	}
	if m := d.newestUntried(); m != nil {
		return m
	}
	hanging := d.cause.Outcome == sink.Failed && d.lastTook >= slowCall
	if hanging && d.Leased() < d.slowSlots() {
		return d.anyUntried()
	}
	return nil
}

// TriesEarly reports whether a new message is tried within about a second, even while the backoff timer runs.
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
		// A series of test calls repeats at most one message that was tried before. The exception is a failure that may
		// be about one message, after which each failed message has already waited for its own retry timer.
		r.retries = r.retries && d.cause != nil && d.cause.Outcome == sink.Failed
	}
}
