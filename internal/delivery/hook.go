package delivery

import (
	"cmp"
	"container/list"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/history"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/parked"
	"github.com/relay/relay/internal/routing"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/loop"
)

const (
	// maxStreak is how many messages in a row may fail on their own before the webhook is blamed.
	maxStreak = 1000
	// maxCrowding is how long one slow key may keep the rest of the line out of the window.
	maxCrowding = 10 * time.Second
)

// A hook calls a webhook: many messages at once, but those of one key in order. It holds a window
// of messages in memory, from the line and from the parked store. This file starts calls and
// judges their replies; clerk.go fills the window and stores the outcomes.
type hook struct {
	*destination
	window

	keys     map[parked.Key]*keyQueue
	runnable [2][]*call // by source, oldest first
	turn     source

	calling int
	allowed int // calls at once; it ramps up after a failure
	streak  int
	paced   *loop.Timer

	started   uint64 // calls so far, which numbers them
	passed    uint64 // the highest number that was delivered
	lastBlame uint64 // calls up to this number were under way when the webhook was last blamed
	obeying   bool   // and it asked for a pause then

	outcomes *outcomes // not yet stored
	clerk    clerk
}

// A source is where a message in the window came from.
type source int

const (
	fromLine source = iota
	fromParked
)

// A call is one message in the window.
type call struct {
	*envelope.Envelope
	source   source
	order    uint64 // its position in the line, or its ref in the parked store
	attempts int
	began    time.Time // its latest attempt
	failure  error
	failedAt uint64 // hook.started when it last failed

	// For one from the line.
	slot     *list.Element
	before   cursor
	claim    uint64 // see claimPosition
	accepted time.Time
	since    finished // what has been finished between this call and the next in the window
}

// A keyQueue is the messages of one ordering key that are in the window. Only the first may run.
type keyQueue struct {
	calls   []*call
	blocked bool // its head has been parked, though the parked store does not show that yet
}

func keyOf(e *envelope.Envelope) parked.Key { return parked.Key{Origin: e.Origin, Key: e.Key} }

func newHook(d *destination) *hook {
	return &hook{
		destination: d, window: newWindow(d), keys: map[parked.Key]*keyQueue{},
		allowed: d.spec.Concurrency, outcomes: &outcomes{},
	}
}

// enqueue puts a call in its turn. If its key is held up in the parked store, it joins it there.
func (h *hook) enqueue(c *call, held bool) {
	if c.Key == "" {
		h.makeRunnable(c)
		return
	}
	q := h.keys[keyOf(c.Envelope)]
	switch {
	case held || (q != nil && q.blocked):
		h.follow(c)
	case q == nil:
		h.keys[keyOf(c.Envelope)] = &keyQueue{calls: []*call{c}}
		h.makeRunnable(c)
	default:
		q.calls = append(q.calls, c)
	}
}

func (h *hook) makeRunnable(c *call) { h.runnable[c.source] = append(h.runnable[c.source], c) }

// dispatch starts as many calls as the gate, the rate and the concurrency allow.
func (h *hook) dispatch() {
	for len(h.runnable[fromLine])+len(h.runnable[fromParked]) > 0 && !h.run.halting {
		open, trial := h.gate.Open()
		if !open || h.calling >= h.allowed || (trial && h.calling > 0 && h.started > h.lastBlame) {
			return
		}
		if wait := h.throttle(1); wait > 0 {
			h.paced.Stop()
			h.paced = h.engine.Loop.After(wait, h.name+"/rate", h.wake.Notify)
			return
		}
		if c := h.pick(trial); c.Expired(time.Now()) {
			h.parkCall(c, expired(h.name))
		} else {
			h.call(c)
		}
	}
}

// pick takes turns between the sources, so that neither starves the other. A trial is any message,
// lest one bad message stand for the whole webhook.
func (h *hook) pick(trial bool) *call {
	if h.turn = 1 - h.turn; len(h.runnable[h.turn]) == 0 {
		h.turn = 1 - h.turn
	}
	queue := &h.runnable[h.turn]
	if trial && (h.spec.Concurrency > 1 || h.gate.Failures() > 1) {
		i := rand.IntN(len(*queue))
		c := (*queue)[i]
		*queue = slices.Delete(*queue, i, i+1)
		return c
	}
	c := (*queue)[0]
	(*queue)[0], *queue = nil, (*queue)[1:]
	return c
}

func (h *hook) call(c *call) {
	c.attempts, c.began = c.attempts+1, time.Now()
	if h.calling == 0 {
		h.unanswered = c.began
	}
	h.calling++
	h.started++
	r, caller, number, attempt := h.run, h.spec.Caller, h.started, c.attempts
	r.busy++
	loop.Submit(r.ctx, h.pool, func(ctx context.Context) (sink.Reply, error) {
		reply := caller.Call(ctx, c.Envelope, attempt)
		if reply.Outcome != sink.Delivered {
			return reply, ctx.Err()
		}
		return reply, nil
	}).Then(func(reply sink.Reply, cancelled error) {
		defer h.done(r)
		if h.calling, h.unanswered = h.calling-1, time.Now(); h.calling == 0 {
			h.unanswered = time.Time{}
		}
		if cancelled == nil {
			h.record(c, reply)
			h.answered(c, number, reply)
			h.dispatch()
		}
		h.nudgeClerk()
	})
}

func (h *hook) record(c *call, reply sink.Reply) {
	outcome, attempt := "delivered", api.Attempt{Time: time.Now(), Status: reply.Status, Reply: reply.Body}
	if reply.Outcome == sink.Delivered {
		h.engine.Events.Delivered(h.name, attempt.Time.Sub(c.Time))
	} else {
		outcome, attempt.Error, h.lastError = "failed", reply.Err.Error(), reply.Err
	}
	h.engine.Events.Attempt(h.name, outcome)
	if h.engine.Dir.Limits().History > 0 {
		h.outcomes.attempts.Add(history.SubjectOf(h.name, c.Envelope), attempt)
	}
}

// answered decides whose fault a failure is, and what becomes of the message.
func (h *hook) answered(c *call, number uint64, reply sink.Reply) {
	if reply.Outcome == sink.Delivered || reply.Outcome == sink.Refused {
		if reply.Status != 0 && (number > h.lastBlame || !h.obeying) {
			h.gate.Succeeded()
		}
		if reply.Outcome == sink.Refused {
			h.parkCall(c, h.holdingKey(deadLetter(h.name, api.Refused, reply.Err.Error())))
			return
		}
		h.passed, h.streak, h.allowed = max(h.passed, number), 0, min(h.allowed+1, h.spec.Concurrency)
		h.delivered(c)
		return
	}

	policy := h.gate.Policy()
	othersPass := c.failure != nil && h.passed > c.failedAt
	alone := policy.Enabled && (reply.Outcome == sink.Failed || othersPass)
	if c.failure, c.failedAt = reply.Err, h.started; alone && c.attempts == 1 {
		h.streak++
	}
	if h.gate.Stopping() {
		h.parkCall(c, h.holdingKey(stopped(h.name, reply.Err)))
		return
	}
	if !alone || h.streak >= maxStreak {
		h.blame(number, reply)
	}
	switch {
	case policy.MaxAttempts > 0 && c.attempts >= policy.MaxAttempts:
		h.parkCall(c, h.holdingKey(deadLetter(h.name, api.Attempts, reply.Err.Error())))
	case alone && h.streak <= maxStreak:
		wait := policy.Delay(c.attempts, reply.RetryAfter)
		h.engine.Events.RetryDelay(h.name, wait)
		h.parkCall(c, parked.Message{Destination: h.name, State: parked.Retrying, Error: reply.Err.Error(), Wait: wait, Keyed: true})
	default:
		queue := &h.runnable[c.source]
		i, _ := slices.BinarySearchFunc(*queue, c, func(a, b *call) int { return cmp.Compare(a.order, b.order) })
		*queue = slices.Insert(*queue, i, c)
	}
}

// blame backs the destination off. Calls that fail together count as one failure.
func (h *hook) blame(number uint64, reply sink.Reply) {
	if number > h.lastBlame || h.gate.Failures() == 0 || (reply.RetryAfter > 0 && !h.obeying) {
		h.lastBlame, h.obeying, h.allowed = h.started, reply.RetryAfter > 0, 1
		h.gate.Failed(reply.Err, reply.RetryAfter)
	}
}

func (h *hook) holdingKey(dead parked.Message) parked.Message {
	dead.Keyed = h.spec.HoldKey
	return dead
}

func (h *hook) delivered(c *call) {
	if c.source == fromParked {
		h.outcomes.Remove = append(h.outcomes.Remove, c.order)
		h.outcomes.settled.add(h.name, routing.Meta{Flags: routing.Delivered, Attempts: c.attempts}, c.Envelope)
	}
	h.finishCall(c, finished{delivered: routing.Tally(c.Envelope)})
	h.nextOfKey(c)
}

func (h *hook) nextOfKey(c *call) {
	if c.Key == "" {
		return
	}
	q := h.keys[keyOf(c.Envelope)]
	if q.calls[0], q.calls = nil, q.calls[1:]; len(q.calls) == 0 {
		delete(h.keys, keyOf(c.Envelope))
	} else if h.crowds(q, c) {
		h.block(q, keyOf(c.Envelope))
	} else {
		h.makeRunnable(q.calls[0])
	}
}

// crowds reports whether a key fills much of the window and, at the pace of its last call, would
// keep the rest of the line waiting too long. Large messages fill it with few calls.
func (h *hook) crowds(q *keyQueue, last *call) bool {
	if last.source != fromLine || last.attempts == 0 || h.hasRoom(fromLine) || len(q.calls) <= h.load[fromLine].count/4 {
		return false
	}
	unread := h.engine.head.Totals[h.name].Minus(h.read.passed).Count
	turns := min(uint64(len(q.calls))+unread, windowCount)
	return unread > 0 && time.Since(last.began) > maxCrowding/time.Duration(turns)
}

// block sends the rest of a key to the parked store, from where it goes on in order.
func (h *hook) block(q *keyQueue, key parked.Key) {
	for _, follower := range q.calls {
		h.follow(follower)
	}
	q.calls, q.blocked = nil, true
	h.outcomes.blocked = append(h.outcomes.blocked, key)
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

func (h *hook) follow(c *call) {
	if c.source == fromLine {
		h.setAside(c, parked.Message{Destination: h.name, State: parked.Behind, Keyed: true})
		return
	}
	h.finishCall(c, finished{})
	delete(h.held, c.order)
}

func (h *hook) setAside(c *call, fate parked.Message) {
	fate.Attempts = c.attempts
	if c.source == fromLine {
		fate.Position = c.claim
		h.outcomes.leave(c.order, c.Envelope, fate)
		h.outcomes.leaving = append(h.outcomes.leaving, c) // it stays in the window until it is stored
		return
	}
	fate.Ref, fate.Envelope = c.order, *c.Envelope
	h.outcomes.Update = append(h.outcomes.Update, fate)
	h.finishCall(c, finished{})
}

// finished is what became of messages from the line.
type finished struct{ delivered, left journal.Tally }

func (f finished) plus(g finished) finished {
	return finished{f.delivered.Plus(g.delivered), f.left.Plus(g.left)}
}
