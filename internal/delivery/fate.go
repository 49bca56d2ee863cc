package delivery

import (
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/parked"
	"github.com/relay/relay/internal/routing"
)

// fates returns what to park in place of a record that must leave the line, or nil.
func (r *reader) fates(e *journal.Entry, m *envelope.Envelope, position uint64, verdict dedupe.Verdict) []parked.Message {
	name, delay := r.spec.Name, r.delay(e, m)
	var fate parked.Message
	switch {
	case verdict == dedupe.Conflict:
		fate = conflict(name)
	case verdict == dedupe.Contested:
		fate = parked.Message{Destination: name, State: parked.Contested, Wait: recheckEvery}
	case !r.rule.Takes(m.Topic):
		return r.reroute(e, m, position)
	case m.Expired(r.now):
		fate = expired(name)
	case r.spec.isSink() && delay > 0 && m.Expired(r.now.Add(delay)):
		fate = deadLetter(name, api.Expired, "it would expire before its delay is over")
	case r.spec.isSink() && delay > 0:
		fate = parked.Message{Destination: name, State: parked.Delayed, Due: r.now.Add(delay)}
	case r.doom == nil:
		return nil
	default:
		var doomed bool
		if fate, doomed = r.doom(position); !doomed {
			return nil
		}
	}
	fate.Epoch, fate.Position = e.Epoch, claimPosition(e, position)
	return []parked.Message{fate}
}

// reroute hands a message that its destination no longer takes to those that have taken its topic
// since. If there are none, it is a dead letter.
func (r *reader) reroute(e *journal.Entry, m *envelope.Envelope, position uint64) (fates []parked.Message) {
	index := int(position - e.Place.Position)
	for _, rule := range r.engine.table() {
		if route := e.Route(rule.Destination); rule.Takes(m.Topic) && (route == nil || !route.Has(index)) {
			fate := parked.Message{Destination: rule.Destination, State: parked.Delayed, Position: claimPosition(e, position)}
			if rule.Sink {
				fate.Wait = r.delay(e, m)
			}
			fates = append(fates, fate)
		}
	}
	if fates == nil {
		fates = append(fates, deadLetter(r.spec.Name, api.Unrouted, "the destination does not take its topic"))
	}
	return fates
}

// delay returns what remains of a message's delay. A wrong clock, here or at the origin, cannot
// make that longer than the delay itself.
func (r *reader) delay(e *journal.Entry, m *envelope.Envelope) time.Duration {
	if m.Delay == 0 || routing.MetaOf(e).Has(routing.Served) {
		return 0
	}
	return max(0, m.Delay-max(0, r.now.Sub(m.Time), r.now.Sub(e.Time)))
}

func deadLetter(destination, reason, cause string) parked.Message {
	return parked.Message{Destination: destination, State: parked.Dead, Reason: reason, Error: cause}
}

func conflict(destination string) parked.Message {
	return deadLetter(destination, api.Conflict, "an earlier message has the same id and other content")
}

func expired(destination string) parked.Message {
	return deadLetter(destination, api.Expired, "it expired before it was delivered")
}

func stopped(destination string, cause error) parked.Message {
	text := "stop_when holds"
	if cause != nil {
		text += ", and the send failed: " + cause.Error()
	}
	return deadLetter(destination, api.Stopped, text)
}

// becomes returns the update that gives a parked message another fate.
func becomes(m *parked.Message, fate parked.Message) parked.Message {
	fate.Ref, fate.Envelope, fate.Attempts = m.Ref, m.Envelope, max(fate.Attempts, m.Attempts)
	return fate
}
