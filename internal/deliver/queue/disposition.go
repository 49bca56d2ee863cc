package queue

import (
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/parked"
)

// circumstances are the facts that decide what happens to a queued record when its turn comes.
type circumstances struct {
	now     time.Time
	stored  time.Time // when the record was written
	served  bool      // set if the record has already waited for its delay
	verdict dedupe.Verdict
	sink    bool // set if the destination is a sink, and not another relay
	taken   bool // set if this destination takes the record's topic
	routed  bool // set if at least one destination takes the record's topic

	sendsExpired bool // if set, an expired record is sent anyway, because there was no room to park it
}

// dispose decides whether a record must be parked, and returns the state, reason and time with which to park it. It
// returns nil if the record may be sent.
func dispose(m *envelope.Envelope, c *circumstances) *parked.Message {
	delay := c.delay(m)
	switch {
	case c.verdict == dedupe.Conflict:
		return new(conflict())
	case c.verdict == dedupe.Contested:
		return &parked.Message{State: parked.Contested, Wait: RecheckEvery}
	case !c.routed:
		return new(unrouted(m))
	case !c.taken:
		return new(Moving(c.now.Add(delay)))
	case m.Expired(c.now) && !c.sendsExpired:
		return new(Expired())
	case !c.sink || delay == 0:
		return nil
	case m.Expired(c.now.Add(delay)):
		return new(DeadLetter(api.Expired, "it would expire before its delay is over"))
	}
	return &parked.Message{State: parked.Delayed, Due: c.now.Add(delay)}
}

// delay returns what remains of a message's delay. The result is never longer than the whole delay, even if this node's
// clock or the origin's clock is wrong.
func (c *circumstances) delay(m *envelope.Envelope) time.Duration {
	if m.Delay == 0 || c.served {
		return 0
	}
	return max(0, m.Delay-max(0, c.now.Sub(m.Born()), c.now.Sub(c.stored)))
}

// Moving returns the state in which to park a message whose destination no longer takes its topic. At the time due, the
// message is requeued for the destinations that take the topic then.
func Moving(due time.Time) parked.Message { return parked.Message{State: parked.Delayed, Due: due} }

// DeadLetter returns the state in which to park a message as a dead letter. reason is a short code, such as
// api.Expired, and cause explains it to the operator.
func DeadLetter(reason, cause string) parked.Message {
	return parked.Message{State: parked.Dead, Reason: reason, Error: cause}
}

// Expired returns the state in which to park an expired message: as a dead letter.
func Expired() parked.Message { return DeadLetter(api.Expired, "it expired before it was delivered") }

// Stopped returns the state in which to park a message that becomes a dead letter because the destination's stop_when
// condition is true. failure is the error of the message's last send, and may be empty.
func Stopped(failure string) parked.Message {
	if failure != "" {
		failure = ", and the send failed: " + failure
	}
	return DeadLetter(api.Stopped, "stop_when holds"+failure)
}

func conflict() parked.Message {
	return DeadLetter(api.Conflict, "an earlier message has the same id and other content")
}

func unrouted(m *envelope.Envelope) parked.Message {
	cause := "the destination does not take its topic, and no other that does is still without it"
	if m.To != "" {
		cause = "it is for the site " + m.To + ", and no destination takes its topic for a site of that name"
	}
	return DeadLetter(api.Unrouted, cause)
}
