package sim

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// These events of the model mark what may have happened to one message.
const (
	oneCopy   = "its copy at the first relay gave way for room"
	discarded = " discarded it as a dead letter" // follows a tier's name in the event's text
)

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

// checkApps compares every application's messages with what the model expects. Call it once all delivery has ended.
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
		if !a.grouped && a.sink == toFile { // without a dedupe group, each relay drops only the repeats that it sees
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

// checkLossesAreReported checks that each relay that accepted messages has logged at least as many losses as really
// happened.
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

// checkNewestIsLast makes sure that under keep: latest no resend overwrites a key's newer message. A restored relay
// may deliver again a message that had no receipt at the time of its backup.
func (s *topology) checkNewestIsLast(a app, list []arrival) {
	if !s.latest || a.sink == toWebhook {
		return
	}
	var ordered []*message
	for _, got := range list {
		m := s.model.byID[got.ID]
		undone := func(t *tier) bool { return m.atRisk[t.name+restored] }
		if m.Key != "" && m.accepted && s.keepsOrder(m, a) && !slices.ContainsFunc(s.pathTo(m, a), undone) {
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

// checkSenders checks that each relay that accepted messages has counted the final state of every message once, and
// warns of any loss.
func (s *topology) checkSenders() {
	for _, h := range s.primaries {
		if h.table != nil { // skip a relay that reads an outbox table: it may read a row many times
			continue
		}
		if h.wasDamaged.Load() { // a damaged relay may have lost the notes that hold its counts
			continue
		}
		t := s.tierOf(h)
		status := h.mustStatus()
		gone := s.reportedGone(h) - h.goneBeforeLoss.Load()
		ended := status.Destinations[0].Delivered + status.Destinations[0].Superseded
		most := status.Accepted * uint64(max(len(t.shops), 1))
		tooFew := ended+gone+s.discardedRecords(h) < status.Accepted
		// Too few final states are allowed at a relay that others send to, because it has accepted their messages too.
		if ended > most || (tooFew && !s.receives(t)) {
			const format = "%s has accepted %d, of which %d are delivered or superseded, and %d gone"
			s.problem("MISCOUNTED", format, h.name, status.Accepted, ended, gone)
		}
		warnsOfLoss := func(warning string) bool { return strings.Contains(warning, "no longer kept here") }
		if gone > 0 && !slices.ContainsFunc(status.Warnings, warnsOfLoss) {
			s.problem("UNEXPLAINED", "%s has lost %d messages, and status does not warn of it", h.name, gone)
		}
	}
}

// discardedRecords returns how many of the records that a relay accepted from producers may have been discarded by an
// operator, at any relay.
func (s *topology) discardedRecords(h *host) (records uint64) {
	for _, m := range s.model.snapshot(func(m *message) bool { return m.primary == h }) {
		discardedAt := func(t *tier) bool { return m.atRisk[t.name+discarded] || m.atRisk[t.name+forgotten] }
		if m.atRisk[unwantedCopy] || slices.ContainsFunc(s.tiers, discardedAt) {
			records += uint64(m.requests)
		}
	}
	return records
}
