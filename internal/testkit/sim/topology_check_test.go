package sim

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing/synctest"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/node"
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
		for _, got := range slices.Concat(h.received(a)...) {
			h.by[a][got.ID] = true
		}
	}
	return h.by[a][m.ID]
}

// ended reports whether a message has arrived, or an operator or a newer message has ended it.
func (h holdings) ended(a app, m *message) bool {
	return h.has(a, m) || (a.sink == toWebhook && m.atRisk[a.name+discarded]) || h.superseded(a, m)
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

// observe is promises 9 and 10 at this moment. A sender lists as delivered only what every application
// has, and keeps all else, or counts it as having one copy.
func (s *topology) observe() {
	synctest.Wait()
	for _, h := range s.primaries {
		s.observeSender(h)
	}
}

func (s *topology) observeSender(h *host) {
	states, err := s.linkStates(h)
	status, statusErr := h.status()
	if err != nil || statusErr != nil {
		return
	}
	have := s.holdings()
	counted := status.Destinations[0].OneCopy
	var uncopied, settled []*message
	for _, m := range s.model.snapshot(func(m *message) bool { return m.primary == h && m.accepted && !m.settled && !m.lostAtOrigin() }) {
		hasCopy := true
		isSettled := true
		for _, a := range appsOf(s.path(m)...) {
			listed := states[row{m.ID, ""}]
			if s.tierOf(h).shops != nil {
				listed = states[row{m.ID, a.site()}]
			}
			if a.takes(m) && slices.Contains(listed, api.Delivered) && !have.has(a, m) {
				s.problem("NOT DELIVERED", "%s lists %s as %v, and %s does not have it", h.name, m.ID, listed, a)
			}
			kept := slices.ContainsFunc(listed, isUnsettled)
			hasCopy = hasCopy && (kept || !a.takes(m) || have.ended(a, m))
			isSettled = isSettled && !kept && (listed != nil || counted == 0)
		}
		if !hasCopy {
			uncopied = append(uncopied, s.model.byID[m.ID])
		} else if isSettled {
			settled = append(settled, s.model.byID[m.ID])
		}
	}
	s.model.update(settled, func(m *message) { m.settled = true })
	s.checkUncopied(h, uncopied, counted)
}

func (s *topology) checkUncopied(h *host, uncopied []*message, counted uint64) {
	if uncopied == nil {
		return
	}
	s.model.note(oneCopy, uncopied...)
	if gone := s.reportedGone(h); uint64(len(uncopied)) > counted+gone || !s.mayRunShort(s.tierOf(h)) {
		s.problem(
			"NO COPY",
			"%s has no copy of %s and %d more that have not arrived; it counts %d with one copy, and has reported %d as gone",
			h.name,
			uncopied[0].ID,
			len(uncopied)-1,
			counted,
			gone,
		)
	}
}

func (s *topology) mayRunShort(t *tier) bool { return t.small() || s.model.happened(diskFilled) }

func (m *message) lostAtOrigin() bool { return m.atRisk[primaryRestored] || m.atRisk[bitFlipped] }

func isUnsettled(state string) bool {
	return state != api.Delivered && state != api.Discarded && state != api.Superseded
}

// A row is a message, and the site if a head office lists it.
type row struct{ id, site string }

// linkStates returns the states of the records that a relay lists for its link, or for its sites.
func (s *topology) linkStates(h *host) (map[row][]string, error) {
	states := map[row][]string{}
	sites := []string{""}
	if shops := s.tierOf(h).shops; shops != nil {
		sites = nil
		for _, shop := range shops {
			sites = append(sites, shop.site())
		}
	}
	return states, h.operate(func(ctx context.Context, n *node.Node) error {
		for _, site := range sites {
			page, err := n.Search(
				ctx,
				api.Query{
					Filter: api.Filter{Destination: toLink, Origin: h.origin, Site: site},
					Limit:  1 << 20,
					Brief:  true,
				},
			)
			if err != nil {
				return err
			}
			for _, m := range page.Messages {
				states[row{m.ID, site}] = append(states[row{m.ID, site}], m.State)
			}
		}
		return nil
	})
}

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
	have := s.holdings()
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
			if s.mustArrive(m) {
				total.arrived++
				if !have.ended(a, m) {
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
	return total
}

func (s *topology) mustArrive(m *message) bool {
	return m.accepted && !m.lostAtOrigin() && (!m.atRisk[oneCopy] || s.reportedGone(m.primary) == 0)
}

// anySender reports whether something has happened at any tier that forwards.
func (s *topology) anySender(event string) bool {
	return slices.ContainsFunc(
		s.tiers,
		func(t *tier) bool { return (t.next != nil || t.shops != nil) && s.model.happened(t.name+event) },
	)
}

// mustBeOnce has a case for each limit on repeats that the manual states.
func (s *topology) mustBeOnce(m *message, a app) bool {
	switch {
	case s.model.happened(bitFlipped): // what damage may have taken passes dedupe
	case a.sink == toWebhook && s.model.happened(a.name+interrupted): // it gets each at least once
	case m.atRisk[a.name+lostUnsettled]: // delivered after the last receipt, or to only some sinks
	case m.atRisk[a.name+lostDisk] && (m.requests > 1 || s.anySender(interrupted)): // another copy, or a sender's crash that undid the receipt
	case m.mayDieBeforeDedupe(): // a replay passes dedupe
	case len(a.hosts) > 1 && !a.grouped && a.sink != toFile: // they cannot drop each other's repeats
	case len(a.hosts) > 1 && a.grouped && s.redis.takeovers > 0 && s.model.happened(a.name+interrupted): // one was silent
	case !a.grouped && s.mayRunShort(a.tier) && slices.ContainsFunc(a.hosts, func(h *host) bool { return h.shedClaims.Load() }):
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

// keepsOrder has a case for each limit on order that the manual states.
func (s *topology) keepsOrder(m *message, a app) bool {
	if m.Delay != "" || m.mayDieBeforeDedupe() || m.lostAtOrigin() || m.atRisk[oneCopy] || m.atRisk[a.name+discarded] ||
		s.model.happened(bitFlipped) {
		return false
	}
	if m.requests > 1 && s.mayRunShort(s.tierOf(m.primary)) { // the first copy may have given way
		return false
	}
	for _, t := range s.path(m) {
		switch {
		case t != a.tier && t.office != nil: // another shop
			continue
		case len(t.hosts) > 1: // a failover
		case t.lost[wiped] && t.lost[restored]: // a directory that returns looks like one behind a load balancer
		case t != a.tier && s.mayRunShort(t): // the hop may have no copy, and its sender then resends behind newer messages
		case a.grouped && a.lost[wiped] && (s.model.happened(resent) || (t != a.tier && t.lost[wiped])): // no sender says that the old claims are void
		case t.shops != nil && t != a.tier && s.latest && m.Key != "" && s.model.happened(resent, t.name+lostDisk): // the sender keeps what a site's queue has superseded
		case t != a.tier:
			continue
		default:
			return true
		}
		return false
	}
	return true
}

// checkNewestIsLast makes sure that under keep: latest no resend overwrites a key's newer message.
func (s *topology) checkNewestIsLast(a app, list []arrival) {
	if !s.latest || a.sink == toWebhook ||
		slices.ContainsFunc(s.tiers, func(t *tier) bool { return t.lost[restored] || s.mayRunShort(t) }) {
		return
	}
	var ordered []*message
	for _, got := range list {
		if m := s.model.byID[got.ID]; m.Key != "" && m.accepted && s.keepsOrder(m, a) {
			ordered = append(ordered, m)
		}
	}
	for i, m := range ordered {
		same := func(other *message) bool { return sameKey(m, other) }
		if !slices.ContainsFunc(ordered[i+1:], same) &&
			slices.ContainsFunc(ordered[:i], func(o *message) bool { return same(o) && o.sequence > m.sequence }) {
			s.problem("OVERWRITTEN", "%s came last of its key at %s, after a newer one", m.ID, a)
		}
	}
}

// checkSenders makes sure that each first relay has counted the end of every message once, and warns of a loss.
func (s *topology) checkSenders() {
	for _, h := range s.primaries {
		t := s.tierOf(h)
		if s.model.happened(t.name+lostDisk) || (s.model.happened(bitFlipped) && s.receives(t)) {
			continue
		}
		status := h.mustStatus()
		gone := s.reportedGone(h)
		ended := status.Destinations[0].Delivered + status.Destinations[0].Superseded
		mayBeDiscarded := slices.ContainsFunc(
			s.tiers,
			func(t *tier) bool { return s.model.happened(t.name + discarded) },
		)
		most := status.Accepted * uint64(max(len(t.shops), 1))
		if ended > most ||
			(ended+gone < status.Accepted && !mayBeDiscarded && !s.receives(t)) { // or it has accepted others' too
			s.problem(
				"MISCOUNTED",
				"%s has accepted %d, of which %d are delivered or superseded, and %d gone",
				h.name,
				status.Accepted,
				ended,
				gone,
			)
		}
		if gone > 0 &&
			!slices.ContainsFunc(
				status.Warnings,
				func(w string) bool { return strings.Contains(w, "no longer kept here") },
			) {
			s.problem("UNEXPLAINED", "%s has lost %d messages, and status does not warn of it", h.name, gone)
		}
	}
}
