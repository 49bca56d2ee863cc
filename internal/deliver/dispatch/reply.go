package dispatch

import (
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
)

// expiryMargin makes a retry that waits for its expiry come just after it.
const expiryMargin = 50 * time.Millisecond

// Conditions are what the driver knows when a call ends.
type Conditions struct {
	Now      time.Time
	StopWhen bool   // stop_when is true
	Retrying uint64 // parked messages that wait on their own timers

	Delay  *time.Duration // that a worker has asked for, in place of the policy's
	RanOut bool           // the lease ran out, so the message has waited enough

	MaxAttempts *int // as the call's worker saw it, in place of the policy's
}

// An Effect is what a reply means to the driver. It must ask BackOff as well.
type Effect struct {
	Works bool          // the destination works, so any backoff ends
	Wait  time.Duration // the message got a timer of its own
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
		if r.Status != 0 { // else no call was made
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

// endWithdrawn forgets a withdrawn message whose lease has ended, and lets its key go on.
func (d *Dispatcher) endWithdrawn(m *Message) {
	m.state = gone
	d.unindex(m)
	d.nextOfKey(m, false)
}

// Cancel ends a lease whose message was not tried. That counts as no attempt.
func (d *Dispatcher) Cancel(m *Message) {
	d.endLease(m)
	m.Content.Attempts--
	if m.state == withdrawn {
		d.endWithdrawn(m)
	} else {
		d.putBack(m)
	}
}

// Done finishes a message that waits for a lease, since a worker whose lease ran out has done it after
// all. It does nothing, and returns false, if the message is not the first of its key.
func (d *Dispatcher) Done(m *Message, now time.Time) bool {
	if m.state != waiting || !d.unschedule(m) {
		return false
	}
	m.began = now
	d.finish(m, now)
	return true
}

// DoneParked is Done for a message that is in the parked store, and is not Loaded.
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

// Exhausted reports whether an attempt is a message's last, under a limit of which zero is none.
func Exhausted(attempt, limit int) bool { return limit > 0 && attempt >= limit }

// retry decides what becomes of a message whose call failed, and returns its own wait, if it gets one.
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
	case (own || m.source == fromSample) && (!c.RanOut || !policy.Enabled): // a sample must make room for the next
		wait = policy.Delay(m.Content.Attempts, r.RetryAfter)
		if c.Delay != nil {
			wait = *c.Delay
		}
		if m.Content.ExpiresIn > 0 {
			wait = min(wait, m.Content.Born().Add(m.Content.ExpiresIn).Sub(c.Now)+expiryMargin)
		}
		d.park(m, parked.Message{State: parked.Retrying, Error: r.Err.Error(), Wait: wait, Keyed: true})
	default:
		if ranOutAgain { // the message may kill each worker that fetches it, so the others go first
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

// deadLetter parks a message as a dead letter, which blocks its key if on_dead says so.
func (d *Dispatcher) deadLetter(m *Message, as parked.Message) {
	as.Keyed = d.settings.BlockKey
	d.park(m, as)
}

// park sends a message that had its turn to the parked store. If it keeps its place in its key's
// order there, the rest of the key follows it.
func (d *Dispatcher) park(m *Message, as parked.Message) {
	as.Keyed = as.Keyed && m.Content.Key != ""
	d.setAside(m, as)
	d.nextOfKey(m, as.Keyed)
}
