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

// wasLostAt reports whether one of some tiers may have lost the message, before its sender had a receipt.
func (m *message) wasLostAt(tiers []*tier) bool {
	withDisk := slices.ContainsFunc(tiers, func(t *tier) bool { return m.atRisk[t.name+lostUnsettled] })
	return withDisk || m.atRisk[destroyedAtReceiver]
}

// anySender reports whether an event at any tier that forwards has put a message at risk.
func (s *topology) anySender(m *message, event string) bool {
	return slices.ContainsFunc(s.tiers, func(t *tier) bool {
		return (t.next != nil || t.shops != nil) && m.atRisk[t.name+event]
	})
}

// mustBeOnce has a case for each limit on repeats that the manual states.
func (s *topology) mustBeOnce(m *message, a app) bool {
	wasInterrupted := m.atRisk[a.name+interrupted]
	mayComeAgain := m.requests > 1 || s.anySender(m, interrupted) // a sender's crash may undo a receipt
	wasMoved := m.atRisk[a.name+moved] && a.renamed.app() == a
	switch {
	case m.atRisk[takenBeforeDamage]: // what damage may have taken passes dedupe
	case a.sink == toWebhook && wasInterrupted: // it gets each at least once
	case wasMoved && (wasInterrupted || a.sink == toWebhook): // two destinations had it, and the first was in doubt
	case m.atRisk[a.name+lostUnsettled]: // delivered after the last receipt, or to only some sinks
	case m.atRisk[a.name+lostDisk] && mayComeAgain:
	case m.mayDieBeforeDedupe(): // a replay passes dedupe
	case m.failedOver(a.hosts) && !a.grouped && a.sink != toFile: // they cannot drop each other's repeats
	case m.failedOver(a.hosts) && a.grouped && s.redis.takeovers > 0 && wasInterrupted: // one was silent
	case !a.grouped && m.atRisk[a.name+shedClaims]:
	default:
		return true
	}
	return false
}

// appRules are the rules of one application's audit.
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
		if !t.readsRowOf(m) { // a takeover keeps the order
			way += m.wayThrough(t.hosts)
		}
	}
	if m.commitsLate {
		way += m.Key
	}
	return way
}

// keepsOrder has a case for each limit on order that the manual states.
func (s *topology) keepsOrder(m *message, a app) bool {
	if m.Delay != "" || m.mayDieBeforeDedupe() || m.lostAtOrigin() || m.atRisk[oneCopy] || m.atRisk[heldAtDamage] {
		return false
	}
	if m.atRisk[a.name+discarded] || m.atRisk[a.name+moved] || m.atRisk[a.name+forgotten] || s.lostByReplica(m, a) {
		return false
	}
	if m.requests > 1 && s.mayRunShort(s.tierOf(m.primary)) { // the first copy may have given way
		return false
	}
	mayBeSuperseded := s.latest && m.Key != ""
	claimedByWiped := a.grouped && a.lost[wiped] && m.atRisk[a.name+lostUnsettled]
	path := s.pathTo(m, a)
	for i, t := range path {
		isHop := t != a.tier
		switch {
		case m.failedOver(t.hosts) && !t.readsRowOf(m):
		case t.readsRowOf(m) && !isHop && a.sink == toFile && m.requests > 1 && m.failedOver(t.hosts):
			// Its first row reached the file of one replica, and its second row that of another.
		case t.readsRowOf(m) && s.superseded(a, m) && (m.atRisk[rowRestored] || m.failedOver(t.hosts)):
			// Its row was read again after it was superseded.
		case t.twoAddresses && m.atRisk[t.name+lostUnsettled]: // a failover, to what may be another relay
		case t.lost[wiped] && t.lost[restored] && m.atRisk[t.name+lostDisk] && !t.readsRowOf(m):
			// A returning directory looks like a sibling.
		case isHop && s.mayRunShort(t) && m.wasLostAt(path[i+1:]):
			// The hop may have no copy, and its sender then resends behind newer messages.
		case claimedByWiped && (m.atRisk[resent] || (isHop && t.lost[wiped] && m.atRisk[t.name+lostUnsettled])):
			// No sender says that the old claims are void.
		case t.shops != nil && isHop && mayBeSuperseded && (m.atRisk[resent] || m.atRisk[t.name+lostDisk]):
			// The sender keeps what a site's queue has superseded.
		case m.atRisk[t.name+cameBack]:
		default:
			continue
		}
		return false
	}
	return true
}
