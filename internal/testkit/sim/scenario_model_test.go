package sim

import (
	"slices"

	"github.com/relay/relay/internal/api"
)

const nodeKilled = "the node was killed"

// An entry is what the model knows of one message at one destination.
type entry struct {
	records   int  // how many records of the message were routed here, counting the producer's repeats
	replays   int  // how many times an operator has replayed the delivered message
	optional  bool // set if an edit of topics may have moved the message to or from this destination
	withdrawn bool // set if the message was discarded or made a dead letter, so its order is not checked
	inDoubt   bool // set if the message may have arrived before an operator took it out of delivery
	doubts    int  // how many times an operator took the message out of delivery when it may have arrived
	discarded bool
	resent    bool // set if the producer sent the message again after it was discarded here
}

func (e *entry) withdraw(mayHaveArrived bool) {
	e.withdrawn = true
	if mayHaveArrived {
		e.inDoubt = true
		e.doubts++
	}
}

// Bounds are the least and the most that a count may be.
type bounds struct{ least, most int }

func (b bounds) plus(other bounds) bounds { return bounds{b.least + other.least, b.most + other.most} }
func (b bounds) hold(n uint64) bool       { return b.least <= int(n) && int(n) <= b.most }

func (d *destination) isSink() bool { return d.name != toLink || d.converted }

func (s *scenario) noteAccepted(m *message, fresh bool) {
	takers := s.takers(m)
	resend := s.discarded(m)
	for _, d := range takers {
		if d.entries[m] == nil {
			d.entries[m] = &entry{optional: !fresh}
		}
		e := d.entries[m]
		e.records++
		e.resent = e.discarded
	}
	s.records++
	if fresh {
		s.sent = append(s.sent, m)
		return
	}
	s.resent[m] = resend
	s.duplicates.most++
	if !resend && m.Topic != movingTopic &&
		slices.ContainsFunc(takers, func(d *destination) bool { return d.name != toLink }) {
		s.duplicates.least++
	}
}

// noteMove updates the model after an edit of a destination's topics. From then on, only a destination that has always
// taken a message's topic must get the message.
func (s *scenario) noteMove(d *destination) {
	for _, m := range s.sent {
		switch e := d.entries[m]; {
		case m.Topic != movingTopic:
		case e == nil && d.moving:
			d.entries[m] = &entry{optional: true}
		case e != nil && !d.moving:
			e.optional = true
		}
	}
}

func (s *scenario) discarded(m *message) bool {
	return slices.ContainsFunc(
		s.destinations,
		func(d *destination) bool { return d.entries[m] != nil && d.entries[m].discarded },
	)
}

// hasOneRecord reports whether a message's id names exactly one record at a destination.
func (s *scenario) hasOneRecord(m *message, d *destination) bool {
	e := d.entries[m]
	return e != nil && m.Topic != movingTopic && e.records == 1 && e.replays == 0 && !e.discarded
}

// claimShed reports whether embedded dedupe may have given up a message's claim to make room.
func (s *scenario) claimShed(m *message) bool {
	return !s.plan.redisDedupe && !s.embeddedHolds(s.node, m)
}

// anyRepeatMayPass reports whether a producer has repeated a message whose dedupe claim may be gone.
func (s *scenario) anyRepeatMayPass() bool {
	return slices.ContainsFunc(s.sent, func(m *message) bool { return m.requests > 1 && s.claimShed(m) })
}

// mayRepeatAfterKill reports whether a kill may have made the node call a webhook again with a message.
func mayRepeatAfterKill(m *message, d *destination) bool {
	return d.name == toWebhook && m.atRisk[nodeKilled]
}

// deliveries returns the least and the most times that an application may get a message, apart from a webhook's repeats
// after a kill.
func (s *scenario) deliveries(m *message, d *destination) bounds {
	e := d.entries[m]
	b := bounds{1 + e.replays, 1 + e.replays}
	if e.discarded && !e.resent {
		b = bounds{e.replays, e.replays}
	}
	if e.optional {
		b.least = 0
	}
	// A discarded message that had already arrived may arrive twice, unless the secondary's dedupe drops the second
	// copy.
	if e.inDoubt && (d.isSink() || e.discarded && !e.resent) {
		b.most += max(e.doubts, 1)
	}
	// A producer's repeat may have made the message's claim, for another sink, so one more copy may arrive.
	if d.converted && m.Topic == movingTopic && e.records > 1 {
		b.most++
	}
	if !d.isSink() && m.Topic == movingTopic &&
		(m.stopped || m.mayDie(api.Refused)) { // dedupe lets a replay through, in addition to a repeat
		b.most += m.requests - 1
	}
	if d.isSink() && s.claimShed(m) {
		b.most += m.requests - 1
	}
	return b
}

// counted returns what a message adds to a destination's pending, dead and delivered together:
// the records that were routed there, less duplicates and discards. A duplicate is pending until
// the destination reaches it, and a link passes duplicates on.
func (s *scenario) counted(m *message, d *destination, drained bool) bounds {
	e := d.entries[m]
	b := s.deliveries(m, d)
	records := e.records + e.replays
	if e.discarded && !e.inDoubt {
		records--
	}
	switch {
	case d.isSink() && drained && d.name != toLink:
		return b
	case m.Topic == movingTopic && s.has[withMoves]:
		return bounds{b.least, max(b.most, m.requests)}
	case d.isSink() || e.inDoubt:
		return bounds{b.least, max(b.most, records)}
	}
	return bounds{records, records}
}

// blocked reports whether a message has a good reason not to reach a destination until the test repairs all faults.
func (s *scenario) blocked(m *message, d *destination) bool {
	e := d.entries[m]
	switch {
	case d.stuck != "" || e.optional || (e.withdrawn && !e.resent) || (e.withdrawn && m.stopped):
		return true
	case d.name == toWebhook:
		return failure(m.ID) != 0 || (m.Key == blockedKey && (s.has[withPoison] || s.has[withRuns]))
	}
	return m.Topic == unroutedTopic && s.has[withUnrouted]
}

func (s *scenario) mayArrive(m *message, name string) bool {
	return s.destination(name).entries[m] != nil
}

func (s *scenario) mustKeepOrder(m *message, name string) bool {
	d := s.destination(name)
	switch e := d.entries[m]; {
	case m.Delay != "" || e.optional || e.withdrawn || (m.Topic == unroutedTopic && s.has[withUnrouted]):
		return false
	case d.converted && (e.records > 1 || e.replays > 0):
		// The message's first copy may have been sent while the destination was a link.
		return false
	}
	return name != toWebhook || m.Key != ""
}

func (s *scenario) wayOf(*message, string) string { return "" }
