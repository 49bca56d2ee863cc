package delivery

import (
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/parked"
)

// maxCrowding is how long one slow key may keep the rest of the line out of the window.
const maxCrowding = 10 * time.Second

// A keyQueue is the messages of one ordering key that are in the window. Only the first may run.
type keyQueue struct {
	calls   []*call
	blocked bool // its head has been parked, though the parked store does not show that yet
}

func keyOf(e *envelope.Envelope) parked.Key { return parked.Key{Origin: e.Origin, Key: e.Key} }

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

func (h *hook) follow(c *call) {
	if c.source == fromLine {
		h.setAside(c, parked.Message{Destination: h.name, State: parked.Behind, Keyed: true})
		return
	}
	h.finishCall(c, finished{})
	delete(h.held, c.order)
}
