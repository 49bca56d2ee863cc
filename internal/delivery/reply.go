package delivery

import (
	"net/http"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/history"
	"github.com/relay/relay/internal/parked"
	"github.com/relay/relay/internal/routing"
	"github.com/relay/relay/internal/sink"
)

// maxStreak is how many messages in a row may fail on their own before the webhook is blamed.
const maxStreak = 1000

func (h *hook) record(c *call, reply sink.Reply) {
	outcome, attempt := "delivered", api.Attempt{Time: time.Now(), Status: reply.Status, Reply: reply.Body}
	if reply.Outcome == sink.Delivered {
		h.engine.Events.Delivered(h.name, attempt.Time.Sub(c.Time))
	} else {
		outcome, attempt.Error, h.lastError = "failed", reply.Err.Error(), reply.Err
	}
	h.engine.Events.Attempt(h.name, outcome)
	if h.engine.Dir.Limits().History > 0 {
		position := c.order
		if c.source == fromParked {
			position = h.engine.head.Position
		}
		h.outcomes.attempts.Add(&history.Attempt{
			Attempt: attempt, Message: c.Envelope, Destination: h.name, Position: position, Bytes: len(c.Data), Number: c.attempts,
		})
	}
}

// answered acts on the reply to a call, which has a number among all calls.
func (h *hook) answered(c *call, number uint64, reply sink.Reply) {
	if reply.Outcome != sink.Delivered && reply.Outcome != sink.Refused {
		h.failed(c, number, reply)
		return
	}
	predatesPause := h.obeying && number <= h.lastBlame
	if reply.Status != 0 && !predatesPause {
		h.gate.Succeeded()
	}
	if reply.Outcome == sink.Refused {
		h.bury(c, deadLetter(h.name, api.Refused, reply.Err.Error()))
		return
	}
	h.passed, h.streak, h.allowed = max(h.passed, number), 0, min(h.allowed+1, h.spec.Concurrency)
	h.delivered(c)
}

// failed decides whose fault a failure is, and what becomes of the message.
func (h *hook) failed(c *call, number uint64, reply sink.Reply) {
	policy := h.gate.Policy()
	othersPass := c.failure != nil && h.passed > c.failedAt
	aboutIt := reply.Status == http.StatusNotFound || reply.Status == http.StatusForbidden
	asBefore := aboutIt && mayBeItsOwn(reply) && c.parkedFor == reply.Err.Error() && h.gate.Failures() == 0
	alone := policy.Enabled && (reply.Outcome == sink.Failed || othersPass || asBefore)
	if c.failure, c.failedAt, c.failures = reply.Err, h.started, c.attempts; alone && c.attempts == 1 {
		h.streak++
	}
	if h.gate.Stopping() {
		h.bury(c, stopped(h.name, reply.Err))
		return
	}
	if !alone || h.streak >= maxStreak {
		h.blame(number, reply)
	}
	switch {
	case policy.MaxAttempts > 0 && c.attempts >= policy.MaxAttempts:
		h.bury(c, deadLetter(h.name, api.Attempts, reply.Err.Error()))
	case alone && h.streak <= maxStreak:
		wait := policy.Delay(c.attempts, reply.RetryAfter)
		if c.ExpiresIn > 0 {
			wait = min(wait, time.Until(c.Time.Add(c.ExpiresIn))+readyEvery)
		}
		h.engine.Events.RetryDelay(h.name, wait)
		h.parkCall(c, parked.Message{Destination: h.name, State: parked.Retrying, Error: reply.Err.Error(), Wait: wait, Keyed: true})
	default:
		h.putBack(c)
		h.changed() // its attempts
	}
}

// mayBeItsOwn reports whether a reply could be about one message, as a 404 could.
func mayBeItsOwn(reply sink.Reply) bool {
	return reply.Status != 0 && reply.Status != http.StatusTooManyRequests && reply.RetryAfter == 0
}

// blame backs the destination off. Calls that fail together count as one failure. If the webhook
// has just been working, an untried message has its trial at once, to tell whose fault it is.
func (h *hook) blame(number uint64, reply sink.Reply) {
	if number <= h.lastBlame && h.gate.Failures() > 0 && (reply.RetryAfter == 0 || h.obeying) {
		return
	}
	worked := h.gate.Failures() == 0 && h.passed > 0 && h.streak < maxStreak
	h.lastBlame, h.obeying, h.allowed = h.started, reply.RetryAfter > 0, 1
	h.gate.Failed(reply.Err, reply.RetryAfter)
	if worked && mayBeItsOwn(reply) && h.spec.Concurrency > 1 && h.gate.Policy().Enabled {
		if next := h.leastTried(); next != nil && next.attempts == 0 {
			h.gate.RetryNow()
		}
	}
}

func (h *hook) delivered(c *call) {
	if c.source == fromParked {
		h.outcomes.Remove = append(h.outcomes.Remove, c.order)
		h.outcomes.settled.add(h.name, routing.Meta{Flags: routing.Delivered, Attempts: c.attempts}, c.Envelope)
	}
	h.finishCall(c, finished{delivered: routing.Tally(c.Envelope)})
	h.nextOfKey(c)
}

// bury makes a dead letter of a call, which holds back its key if on_dead says so.
func (h *hook) bury(c *call, dead parked.Message) {
	dead.Keyed = h.spec.HoldKey
	h.parkCall(c, dead)
}

// parkCall sends a call that had its turn to the parked store. If it keeps its place in its key's
// order there, the rest of the key follows it.
func (h *hook) parkCall(c *call, fate parked.Message) {
	fate.Keyed = fate.Keyed && c.Key != ""
	h.setAside(c, fate)
	if !fate.Keyed {
		h.nextOfKey(c)
		return
	}
	q := h.keys[keyOf(c.Envelope)]
	q.calls = q.calls[1:]
	h.block(q, keyOf(c.Envelope))
}

func (h *hook) setAside(c *call, fate parked.Message) {
	fate.Attempts = c.attempts
	if c.source == fromLine {
		fate.Position, fate.Waited = c.claim, time.Since(c.accepted)
		h.outcomes.leave(c.order, c.Envelope, fate)
		h.outcomes.leaving = append(h.outcomes.leaving, c) // it stays in the window until it is stored
		return
	}
	fate.Ref, fate.Envelope = c.order, *c.Envelope
	h.outcomes.Update = append(h.outcomes.Update, fate)
	h.finishCall(c, finished{})
}
