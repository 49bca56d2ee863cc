package dispatch

import (
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
)

// expiryMargin is added to a retry's wait when that wait is shortened to end at the message's expiry. The message has
// then surely expired when the wait ends.
const expiryMargin = 50 * time.Millisecond

// Conditions are the facts about a destination and a lease that the dispatcher needs when a delivery attempt ends.
type Conditions struct {
	Now      time.Time
	StopWhen bool   // set if the destination's stop_when condition is true
	Retrying uint64 // how many parked messages wait for a retry

	Delay  *time.Duration // if not nil, the wait that a worker has asked for; it replaces the retry policy's wait
	RanOut bool           // set if the lease ran out; the message then needs no further wait before its retry

	// MaxAttempts, if not nil, replaces the retry policy's limit on attempts. The goroutine that made the call may
	// already have used a limit, to decide whether the attempt was the last. The dispatcher must use the same limit.
	MaxAttempts *int
}

// An Effect tells the driver what the result of a delivery attempt has changed. The driver must also call BackOff, to
// learn whether a backoff begins.
type Effect struct {
	Works bool          // set if the destination works, so that any backoff ends
	Wait  time.Duration // how long this message waits for its retry; zero if it got no retry timer
}

// Reply ends a lease with the reply to its call.
func (d *Dispatcher) Reply(m *Message, r sink.Reply, c Conditions) (e Effect) {
	d.endLease(m)
	if !d.settings.Fetched {
		d.timeCall(m, r.Outcome == sink.Delivered, c.Now)
	}
	wasWithdrawn := m.state == withdrawn
	switch r.Outcome {
	case sink.Delivered:
		e.Works = d.delivered(m, c.Now)
		if !wasWithdrawn {
			d.finish(m, c.Now)
		}
	case sink.Refused:
		if r.Status != 0 { // a status of zero means that no call was made
			e.Works = d.answered(m)
			d.refusals++
			d.refusal = r
		}
		if !wasWithdrawn {
			d.deadLetter(m, queue.DeadLetter(api.Refused, parked.WithReply(r.Err.Error(), r.Body)))
		}
	default:
		if !wasWithdrawn {
			e.Wait = d.retry(m, r, c)
		}
	}
	if wasWithdrawn {
		d.endWithdrawn(m)
	}
	return e
}

// endWithdrawn forgets a message that an operator took out of delivery, now that its lease has ended. The next message
// of its key can then be leased.
func (d *Dispatcher) endWithdrawn(m *Message) {
	m.state = gone
	d.unindex(m)
	d.nextOfKey(m, false)
}

// Cancel ends a lease whose message was not tried. The lease does not count as an attempt.
func (d *Dispatcher) Cancel(m *Message) {
	d.endLease(m)
	m.Content.Attempts--
	if m.state == withdrawn {
		d.endWithdrawn(m)
	} else {
		d.putBack(m)
	}
}

// Done marks a waiting message as delivered, because a worker acknowledged it after the worker's lease had run out.
// Done does nothing, and returns false, unless the message waits for a lease and is the first of its key.
func (d *Dispatcher) Done(m *Message, now time.Time) bool {
	if m.state != waiting || !d.unschedule(m) {
		return false
	}
	m.began = now
	d.finish(m, now)
	return true
}

// DoneParked marks a parked message as delivered, because a worker acknowledged it late. Use it in place of Done for a
// message that the dispatcher does not hold in memory.
func (d *Dispatcher) DoneParked(p *parked.Message) {
	d.loaded[p.Ref] = &Message{Content: p, source: sourceOf(p.State), state: gone}
	d.finishParked(d.loaded[p.Ref])
}

func (d *Dispatcher) finishParked(m *Message) {
	d.nextUpdate().Change.Delivered(m.Content)
	d.nextUpdate().add(m, false)
}

func (d *Dispatcher) finish(m *Message, now time.Time) {
	crowds := d.crowds(m, now)
	if m.queued() {
		tally := routing.Tally(&m.Content.Envelope)
		record := queue.Passed{Position: m.Position(), Tally: tally, Source: m.Content.Source}
		d.progress.Finish(record, true)
	} else {
		d.finishParked(m)
	}
	d.drop(m)
	d.nextOfKey(m, crowds)
}

// Exhausted reports whether an attempt is a message's last, given the limit on attempts. A limit of zero means no
// limit.
func Exhausted(attempt, limit int) bool { return limit > 0 && attempt >= limit }

// retry decides what happens to a message whose call failed. If the message is parked until a retry, it returns the
// wait. Otherwise it returns zero.
func (d *Dispatcher) retry(m *Message, r sink.Reply, c Conditions) (wait time.Duration) {
	policy := d.settings.Policy
	own := d.ownFault(m, &r, c.Now)
	if c.MaxAttempts != nil {
		policy.MaxAttempts = *c.MaxAttempts
	}
	m.failure = r.Err
	m.failedAt = d.started
	ranOutAgain := c.RanOut && m.alone
	m.alone = m.alone || c.RanOut
	if c.StopWhen {
		d.deadLetter(m, queue.Stopped(r.Err.Error()))
		return 0
	}
	if !d.settings.Fetched {
		d.failed(m, r, own, c.Retrying, c.Now)
	}
	switch {
	case Exhausted(m.Content.Attempts, policy.MaxAttempts):
		d.deadLetter(m, queue.DeadLetter(api.Attempts, parked.WithReply(r.Err.Error(), r.Body)))
	// Park a failed message that was picked from further on in the queue as a test, even if the failure is not its
	// fault. That makes room in memory for the next such message.
	case (own || m.source == fromSample) && (!c.RanOut || !policy.Enabled):
		wait = policy.Delay(m.Content.Attempts, r.RetryAfter)
		if c.Delay != nil {
			wait = *c.Delay
		}
		if m.Content.ExpiresIn > 0 {
			wait = min(wait, m.Content.Born().Add(m.Content.ExpiresIn).Sub(c.Now)+expiryMargin)
		}
		d.park(m, parked.Message{State: parked.Retrying, Error: r.Err.Error(), Wait: wait, Keyed: true})
	default:
		if ranOutAgain { // the message may crash each worker that fetches it, so let other messages go first
			m.state = waiting
			d.makeRunnable(m)
		} else {
			d.putBack(m)
		}
		if m.queued() {
			d.progress.Failed(m.Position(), m.Content.Attempts)
		}
	}
	return wait
}

// deadLetter parks a message as a dead letter. If Settings.BlockKey is set (by the on_dead setting), the dead letter
// blocks the later messages of its key.
func (d *Dispatcher) deadLetter(m *Message, as parked.Message) {
	as.Keyed = d.settings.BlockKey
	d.park(m, as)
}

// park sends m, which is the first message of its key, to the parked store. If as.Keyed is set, m keeps its place in
// the key's order, so the key's later messages are parked behind m.
func (d *Dispatcher) park(m *Message, as parked.Message) {
	as.Keyed = as.Keyed && m.Content.Key != ""
	d.setAside(m, as)
	d.nextOfKey(m, as.Keyed)
}
