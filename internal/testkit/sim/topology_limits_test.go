package sim

import "slices"

func (s *topology) mayRunShort(t *tier) bool { return t.small() || s.model.happened(diskFilled) }

func (m *message) lostAtOrigin() bool {
	return m.atRisk[primaryRestored] || m.atRisk[bitFlipped] || m.atRisk[rowRemoved]
}

// mayHaveLostOnlyCopy reports whether the first relay dropped its copy of a message, and a later relay lost its own.
func (s *topology) mayHaveLostOnlyCopy(m *message) bool {
	return m.atRisk[oneCopy] && m.wasLostAt(s.tiers)
}

// wasLostAt reports whether one of the given tiers may have lost the message before its sender had a receipt.
func (m *message) wasLostAt(tiers []*tier) bool {
	withDisk := slices.ContainsFunc(tiers, func(t *tier) bool { return m.atRisk[t.name+lostUnsettled] })
	return withDisk || m.atRisk[destroyedAtReceiver]
}

// anySender reports whether the given event, such as a crash, may have affected a message at any tier that forwards
// messages.
func (s *topology) anySender(m *message, event string) bool {
	return slices.ContainsFunc(s.tiers, func(t *tier) bool {
		return (t.next != nil || t.shops != nil) && m.atRisk[t.name+event]
	})
}

// mustBeOnce reports whether a message may arrive at an application only once. Each case below is a situation in which
// the manual allows a repeat.
func (s *topology) mustBeOnce(m *message, a app) bool {
	wasInterrupted := m.atRisk[a.name+interrupted]
	mayComeAgain := m.requests > 1 || s.anySender(m, interrupted) // a sender's crash may undo a receipt
	wasMoved := m.atRisk[a.name+moved] && a.renamed.app() == a
	mayHaveShed := func(h *host) bool { return h.mayHaveShed(m) }
	switch {
	case m.atRisk[takenBeforeDamage]: // dedupe lets through a message that damage may have destroyed
	case a.sink == toWebhook && wasInterrupted: // after a crash or an outage, a webhook may get a message again
	case wasMoved && (wasInterrupted || a.sink == toWebhook):
		// The message moved to another destination when the first may already have delivered it.
	case m.atRisk[a.name+lostUnsettled]: // a lost disk had delivered it after its last receipt, or to only some sinks
	case m.atRisk[a.name+lostDisk] && mayComeAgain:
	case m.mayDieBeforeDedupe(): // dedupe lets the replay of a dead letter through
	case m.failedOver(a.hosts) && !a.grouped && a.sink != toFile:
		// Two relays had the message, and without a dedupe group they cannot drop each other's repeats.
	case m.failedOver(a.hosts) && a.grouped && s.redis.tookOver(a.name, m) && wasInterrupted:
		// A member of the dedupe group was silent for too long, and another took its claims over.
	case a.readsRowOf(m) && m.rowReads > 1 && wasInterrupted:
		// The relay lost the table's lock before the message's row was deleted, so the row was read again.
	case m.requests > 1 && s.tiers[0].readsRowOf(m) && m.failedOver(s.tiers[0].hosts) && m.Delay != "":
		// Two rows have one id, and two relays have read them. A relay that found the first row gone while its message
		// still waited has sent the second row past dedupe.
	case !a.grouped && s.mayRunShort(a.tier) && slices.ContainsFunc(a.hosts, mayHaveShed):
	default:
		return true
	}
	return false
}

// appRules say which messages one application may get, and which of them must keep their order.
type appRules struct {
	system *topology
	app    app
}

func (r appRules) mayArrive(m *message, _ string) bool { return m.requests > 0 && r.app.takes(m) }

func (r appRules) mustKeepOrder(m *message, sink string) bool {
	return r.system.keepsOrder(m, r.app) && (sink != toWebhook || m.Key != "")
}

func (r appRules) wayOf(m *message, _ string) (way string) {
	for _, t := range r.system.pathTo(m, r.app) {
		if !t.readsRowOf(m) { // order holds even if another relay takes over the outbox table
			way += m.wayThrough(t.hosts)
		}
	}
	if m.commitsLate {
		way += m.Key
	}
	return way
}

// keepsOrder reports whether a message must arrive at an application in order. Each case below is a situation in which
// the manual allows a change of order.
func (s *topology) keepsOrder(m *message, a app) bool {
	if m.Delay != "" || m.mayDieBeforeDedupe() || m.lostAtOrigin() || m.atRisk[oneCopy] || m.atRisk[heldAtDamage] {
		return false
	}
	if m.atRisk[a.name+discarded] || m.atRisk[a.name+moved] || m.atRisk[a.name+forgotten] || s.lostByReplica(m, a) {
		return false
	}
	// The producer repeated the message, and its first copy may have been dropped to make room.
	if m.requests > 1 && s.mayRunShort(s.tierOf(m.primary)) {
		return false
	}
	// The producer's repeat may have superseded the first copy. The message then arrives in the repeat's place.
	if m.requests > 1 && s.mayBeSuperseded(m) && !s.tiers[0].readsRowOf(m) {
		return false
	}
	claimedByWiped := a.grouped && m.atRisk[a.name+wiped]
	origin := s.tierOf(m.primary)
	originCrashed := origin != a.tier && m.atRisk[origin.name+interrupted]
	path := s.pathTo(m, a)
	for i, t := range path {
		isHop := t != a.tier
		switch {
		case m.failedOver(t.hosts) && !t.readsRowOf(m):
		case t.readsRowOf(m) && !isHop && a.sink == toFile && m.requests > 1 && m.failedOver(t.hosts):
			// The message's row was in the table twice, and each time reached the file of a different relay.
		case t.readsRowOf(m) && s.superseded(a, m) && (m.atRisk[rowRestored] || m.failedOver(t.hosts)):
			// The message's row was read again after the message was superseded.
		case t.twoAddresses && m.atRisk[t.name+lostUnsettled]:
			// The sender switched to its second address, which for all it knows may be another relay.
		case t.lost[wiped] && t.lost[restored] && m.atRisk[t.name+lostDisk] && !t.readsRowOf(m):
			// A data directory that comes back from a backup looks to the sender like a second relay.
		case isHop && s.mayRunShort(t) && m.wasLostAt(path[i+1:]):
			// The hop may have dropped its copy. The relay before it then resends the message, behind newer messages.
		case claimedByWiped && (m.atRisk[resent] || originCrashed || (isHop && m.atRisk[t.name+wiped])):
			// No sender tells the dedupe group that the claims of the wiped relay no longer count. A sender that has
			// crashed may have forgotten to which relay it sent the message.
		case t.shops != nil && isHop && s.mayBeSuperseded(m) && (m.atRisk[resent] || m.atRisk[t.name+lostDisk]):
			// The sender keeps a message that a site's queue has superseded, and may resend it after a newer one.
		case m.atRisk[t.name+cameBack]:
		default:
			continue
		}
		return false
	}
	return true
}
