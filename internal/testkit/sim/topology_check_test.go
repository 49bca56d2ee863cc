package sim

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// What may happen to one message.
const (
	oneCopy   = "its copy at the first relay gave way for room"
	discarded = " discarded it as a dead letter" // behind a tier's name
)

// received returns what an application holds: in one list, or in one for each relay's file.
func (s *topology) received(a app) (lists [][]arrival) {
	switch a.sink {
	case toWebhook:
		return [][]arrival{slices.DeleteFunc(s.webhook.received(), func(got arrival) bool { return got.app != a.name })}
	case toStream:
		return [][]arrival{s.redis.snapshot().stream}
	}
	for _, h := range a.hosts {
		lists = append(lists, h.lines(sinkFile))
	}
	return lists
}

// Holdings are the messages that each application has, which are read when they are first needed.
type holdings struct {
	*topology
	by map[app]map[string]bool
}

func (s *topology) holdings() holdings { return holdings{s, map[app]map[string]bool{}} }

func (h holdings) has(a app, m *message) bool {
	if h.by[a] == nil {
		h.by[a] = map[string]bool{}
		for _, id := range h.idsAt(a) {
			h.by[a][id] = true
		}
	}
	return h.by[a][m.ID]
}

// idsAt returns the ids that an application holds. It runs after each step, so it parses each line of a file only once.
func (s *topology) idsAt(a app) (ids []string) {
	if a.sink != toFile {
		for _, got := range s.received(a)[0] {
			ids = append(ids, got.ID)
		}
		return ids
	}
	for _, h := range a.hosts {
		text, err := h.peek().ReadFile(sinkFile)
		mustRead(err)
		for line := range bytes.Lines(text) {
			id, parsed := s.idOfLine[string(line)]
			if !parsed && gjson.ValidBytes(line) { // a crash may leave half a line
				id = gjson.GetBytes(line, "id").Str
				s.idOfLine[string(line)] = id
			}
			ids = append(ids, id)
		}
	}
	return ids
}

// ended reports whether a message has arrived, or an operator or a newer message has ended it.
func (h holdings) ended(a app, m *message) bool {
	wasDiscarded := (a.sink == toWebhook && m.atRisk[a.name+discarded]) || m.atRisk[a.name+forgotten]
	wasOnlyCopy := m.atRisk[unwantedCopy] && m.mayBeUnrouted // no shop took the message at the time
	return h.has(a, m) || wasDiscarded || wasOnlyCopy || h.superseded(a, m)
}

// superseded reports whether keep: latest may spare a message. That the newest arrives is checked at the end.
func (s *topology) superseded(a app, m *message) bool {
	return s.latest && m.Key != "" && slices.ContainsFunc(s.model.messages[m.sequence:], func(newer *message) bool {
		return newer.requests > 0 && sameKey(m, newer) && a.takes(newer)
	})
}

func sameKey(a, b *message) bool {
	return a.primary == b.primary && a.Topic == b.Topic && a.Key == b.Key
}

func (s *topology) mayRunShort(t *tier) bool { return t.small() || s.model.happened(diskFilled) }

func (m *message) lostAtOrigin() bool { return m.atRisk[primaryRestored] || m.atRisk[bitFlipped] }

// reportedGone returns how many messages a relay has logged as lost, with no copy to send again.
func (s *topology) reportedGone(h *host) (total uint64) {
	s.historyMu.Lock()
	defer s.historyMu.Unlock()
	for _, match := range goneLine.FindAllSubmatch(s.history.Bytes(), -1) {
		n, _ := strconv.ParseUint(string(match[2]), 10, 64)
		if string(match[1]) == h.name {
			total += n
		}
	}
	return total
}

var goneLine = regexp.MustCompile(
	`log=(\S+) msg="the receiver lost messages whose copies here are gone".* messages=(\d+)`,
)

// checkApps compares every application with the model. Call it once nothing moves.
func (s *topology) checkApps() (total tally) {
	s.noteRisks()
	for _, h := range s.everyHost() {
		h.noteCopies()
	}
	have := s.holdings()
	lostWithOneCopy := map[*message]bool{}
	for _, a := range appsOf(s.tiers...) {
		counts := map[*message]int{}
		atOne := map[*message]int{}
		for _, list := range s.received(a) {
			audit := s.audit(a.sink, appRules{s, a}, &total, list)
			for _, problem := range audit.problems {
				kind, text, _ := strings.Cut(problem, ": ")
				s.problem(kind, "in tier %s, %s", a.name, text)
			}
			for m, n := range audit.count {
				counts[m] += n
				atOne[m] = max(atOne[m], n)
			}
			s.checkNewestIsLast(a, list)
		}
		if !a.grouped && a.sink == toFile { // each relay drops only its own repeats
			counts = atOne
		}
		for _, m := range s.model.find(a.takes) {
			total.pairs++
			if m.accepted && !m.lostAtOrigin() && !s.lostByReplica(m, a) {
				total.arrived++
				switch {
				case have.ended(a, m):
				case s.mayHaveLostOnlyCopy(m):
					lostWithOneCopy[m] = true
				default:
					s.problem("LOST", "%s at %s; %s", m.ID, a, m.describe())
				}
			}
			if s.mustBeOnce(m, a) {
				total.once++
				if counts[m] > 1 {
					s.problem("REPEATED", "%s at %s, %d times; %s", m.ID, a, counts[m], m.describe())
				}
			}
		}
	}
	s.checkLossesAreReported(lostWithOneCopy)
	return total
}

// mayHaveLostOnlyCopy reports whether the first relay dropped its copy of a message, and a later relay lost its own.
func (s *topology) mayHaveLostOnlyCopy(m *message) bool {
	return m.atRisk[oneCopy] && m.wasLostAt(s.tiers)
}

// checkLossesAreReported makes sure that each first relay has reported at least as many messages as it has lost.
func (s *topology) checkLossesAreReported(lost map[*message]bool) {
	ids := map[*host][]string{}
	for m := range lost {
		ids[m.primary] = append(ids[m.primary], m.ID)
	}
	for h, ids := range ids {
		if gone := s.reportedGone(h); uint64(len(ids)) > gone {
			s.problem("LOST", "%s has reported %d messages as gone, and these are lost: %v", h.name, gone, ids)
		}
	}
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
	wasMoved := m.atRisk[a.name+moved] && a.renamed.app == a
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
	*topology
	app
}

func (r appRules) mayArrive(m *message, _ string) bool { return m.requests > 0 && r.takes(m) }

func (r appRules) mustKeepOrder(m *message, sink string) bool {
	return r.keepsOrder(m, r.app) && (sink != toWebhook || m.Key != "")
}

func (r appRules) wayOf(m *message, _ string) (way string) {
	for _, t := range r.pathTo(m, r.app) {
		way += m.wayThrough(t.hosts)
	}
	return way
}

// pathTo returns the tiers that a message passes after its first, up to and including an application's tier.
func (s *topology) pathTo(m *message, a app) []*tier {
	path := slices.DeleteFunc(s.path(m), func(t *tier) bool { return t.office != nil && t != a.tier })
	if i := slices.Index(path, a.tier); i >= 0 {
		return path[:i+1]
	}
	return path
}

// wasLostAt reports whether one of some tiers may have lost the message, before its sender had a receipt.
func (m *message) wasLostAt(tiers []*tier) bool {
	withDisk := slices.ContainsFunc(tiers, func(t *tier) bool { return m.atRisk[t.name+lostUnsettled] })
	return withDisk || m.atRisk[destroyedAtReceiver]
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
		case m.failedOver(t.hosts):
		case t.twoAddresses && m.atRisk[t.name+lostUnsettled]: // a failover, to what may be another relay
		case t.lost[wiped] && t.lost[restored] && m.atRisk[t.name+lostDisk]:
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

// checkNewestIsLast makes sure that under keep: latest no resend overwrites a key's newer message. A restored relay
// may deliver again any message that is older than the restore.
func (s *topology) checkNewestIsLast(a app, list []arrival) {
	if !s.latest || a.sink == toWebhook {
		return
	}
	var ordered []*message
	for _, got := range list {
		m := s.model.byID[got.ID]
		predatesRestore := func(t *tier) bool { return t.lost[restored] && m.atRisk[t.name+lostDisk] }
		if m.Key != "" && m.accepted && s.keepsOrder(m, a) && !slices.ContainsFunc(s.tiers, predatesRestore) {
			ordered = append(ordered, m)
		}
	}
	rules := appRules{s, a}
	for i, m := range ordered {
		same := func(other *message) bool {
			return sameKey(m, other) && rules.wayOf(m, a.sink) == rules.wayOf(other, a.sink)
		}
		if !slices.ContainsFunc(ordered[i+1:], same) &&
			slices.ContainsFunc(ordered[:i], func(o *message) bool { return same(o) && o.sequence > m.sequence }) {
			s.problem("OVERWRITTEN", "%s came last of its key at %s, after a newer one; %s", m.ID, a, m.describe())
		}
	}
}

// checkSenders makes sure that each first relay has counted the end of every message once, and warns of a loss.
func (s *topology) checkSenders() {
	for _, h := range s.primaries {
		if h.wasDamaged.Load() { // its counts are notes, which damage may have taken
			continue
		}
		t := s.tierOf(h)
		status := h.mustStatus()
		gone := s.reportedGone(h) - h.goneBeforeLoss.Load()
		ended := status.Destinations[0].Delivered + status.Destinations[0].Superseded
		most := status.Accepted * uint64(max(len(t.shops), 1))
		tooFew := ended+gone+s.discardedRecords(h) < status.Accepted
		if ended > most || (tooFew && !s.receives(t)) { // a relay that receives has accepted others' messages too
			const format = "%s has accepted %d, of which %d are delivered or superseded, and %d gone"
			s.problem("MISCOUNTED", format, h.name, status.Accepted, ended, gone)
		}
		warnsOfLoss := func(warning string) bool { return strings.Contains(warning, "no longer kept here") }
		if gone > 0 && !slices.ContainsFunc(status.Warnings, warnsOfLoss) {
			s.problem("UNEXPLAINED", "%s has lost %d messages, and status does not warn of it", h.name, gone)
		}
	}
}

// discardedRecords returns how many of a first relay's records an operator may have discarded, at any relay.
func (s *topology) discardedRecords(h *host) (records uint64) {
	for _, m := range s.model.snapshot(func(m *message) bool { return m.primary == h }) {
		discardedAt := func(t *tier) bool { return m.atRisk[t.name+discarded] || m.atRisk[t.name+forgotten] }
		if m.atRisk[unwantedCopy] || slices.ContainsFunc(s.tiers, discardedAt) {
			records += uint64(m.requests)
		}
	}
	return records
}
