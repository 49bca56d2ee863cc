package sim

import (
	"context"
	"errors"
	"slices"
	"testing/synctest"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/node"
)

// observe checks the senders against the applications at this moment. A sender may list as delivered only what every
// application has. It must keep every other message, or count it as having no copy here.
func (s *topology) observe() {
	synctest.Wait()
	s.noteRisks()
	for _, h := range s.primaries {
		if h.table == nil {
			s.observeSender(h)
		}
	}
	if s.table != nil {
		s.observeTable()
	}
	if office := s.headOffice(); office != nil && office.replies {
		s.checkPrivacy(office)
	}
}

// noteRisks marks the messages that exist now as possibly affected by the faults that were active since its last call.
// A message that is sent after a fault has ended is still checked strictly.
func (s *topology) noteRisks() {
	all := s.model.find(everything)
	for _, t := range s.tiers {
		for _, h := range t.running() {
			n := h.serving()
			last, seen := s.lastSeen[h]
			failed := h.failedSinceNote.Swap(false)
			if n == nil || (seen && n != last) || failed || t.lostSink.Load() > 0 {
				s.model.note(t.name+interrupted, all...)
			}
			s.lastSeen[h] = n
		}
		if t.forgotten && slices.ContainsFunc(t.office.hosts, func(h *host) bool { return h.lacksInvites.Load() }) {
			s.noteForgotten(t)
		}
	}
	s.noteUnroutable()
}

// ask runs a query at a relay, and reports whether the relay answered. Only a relay that is down, is stopping or has a
// failing disk may give no answer.
func (s *topology) ask(h *host, query func(context.Context, *node.Node) error) bool {
	n := h.serving()
	if n == nil {
		return false
	}
	err := query(s.t.Context(), n)
	if err == nil {
		return true
	}
	h.logf("does not answer a query: %v", err)
	if !h.failedSinceStart.Load() && !s.within(time.Minute, func() bool { return h.serving() != n }) {
		s.problem("NO ANSWER", "%s fails a query, with no fault to excuse that: %v", h.name, err)
	}
	return false
}

func (s *topology) statusOf(h *host) (status api.Status, ok bool) {
	ok = s.ask(h, func(ctx context.Context, n *node.Node) (err error) {
		status, err = n.Status(ctx)
		return err
	})
	return status, ok
}

// A row identifies one message in a sender's search results. If a head office lists the message for one site, the row
// names that site too.
type row struct{ id, site string }

// A listing is the states that a sender's search shows for its own messages, at its link or its sites.
type listing struct {
	states  map[row][]string // the state of each of a message's records
	oneCopy uint64
}

func (s *topology) listingOf(h *host) (l listing, ok bool) {
	l.states = map[row][]string{}
	filter := api.Filter{Destination: toLink, Origin: h.origin}
	filters := []api.Filter{filter}
	if shops := s.tierOf(h).shops; shops != nil {
		filters[0].State = api.Dead // an unrouted dead letter belongs to no site, so it needs a search of its own
		filters[0].Reason = api.Unrouted
		for _, shop := range shops {
			filter.Site = shop.site()
			filters = append(filters, filter)
		}
	}
	ok = s.ask(h, func(ctx context.Context, n *node.Node) error {
		for _, filter := range filters {
			page, err := n.Search(ctx, api.Query{Filter: filter, Limit: 1 << 20, Brief: true})
			isUnknownSite := errors.Is(err, api.ErrNotFound) && (h.lacksInvites.Load() || s.tierOf(h).enrols)
			if err != nil && !isUnknownSite {
				return err
			}
			for _, m := range page.Messages {
				l.states[row{m.ID, filter.Site}] = append(l.states[row{m.ID, filter.Site}], m.State)
			}
		}
		status, err := n.Status(ctx)
		if err == nil {
			l.oneCopy = status.Destinations[0].OneCopy
		}
		return err
	})
	return l, ok
}

// of returns the states that a sender lists for those of a message's records that are on their way to an application.
func (l listing) of(m *message, a app) []string {
	if a.site() == "" {
		return l.states[row{m.ID, ""}]
	}
	return slices.Concat(l.states[row{m.ID, ""}], l.states[row{m.ID, a.site()}])
}

func (s *topology) observeSender(h *host) {
	listed, ok := s.listingOf(h)
	if !ok {
		return
	}
	have := s.holdings()
	var uncopied, settled []*message
	for _, m := range s.model.snapshot(func(m *message) bool { return m.primary == h && m.accepted }) {
		if m.atRisk[primaryRestored] {
			continue
		}
		s.checkDelivered(m, listed, have)
		if m.settled || m.lostAtOrigin() {
			continue
		}
		hasCopy := true
		isSettled := true
		for _, a := range appsOf(s.path(m)...) {
			states := listed.of(m, a)
			kept := slices.ContainsFunc(states, isUnsettled)
			hasCopy = hasCopy && (kept || !a.takes(m) || have.ended(a, m) || m.atRisk[notReplicated])
			isSettled = isSettled && !kept && (states != nil || listed.oneCopy == 0)
		}
		if !hasCopy {
			uncopied = append(uncopied, s.model.byID[m.ID])
		} else if isSettled {
			settled = append(settled, s.model.byID[m.ID])
		}
	}
	s.model.update(settled, func(m *message) { m.settled = true })
	s.checkUncopied(h, uncopied, listed.oneCopy)
}

// checkDelivered makes sure that a message that its sender lists as delivered has reached each application that
// takes it, and that there is such an application.
func (s *topology) checkDelivered(m *message, listed listing, have holdings) {
	apps := slices.DeleteFunc(appsOf(s.path(m)...), func(a app) bool { return !a.takes(m) })
	if len(apps) == 0 && slices.Contains(listed.states[row{m.ID, ""}], api.Delivered) {
		s.problem("NOT DELIVERED", "%s lists %s as delivered, and no sink takes it", m.primary.name, m.ID)
	}
	for _, a := range apps {
		states := listed.of(m, a)
		lostAfterwards := a.sink == toStream && m.atRisk[notReplicated]
		onlyOthersGetIt := m.atRisk[a.name+forgotten] && m.To == ""
		if slices.Contains(states, api.Delivered) && !have.has(a, m) && !lostAfterwards && !onlyOthersGetIt {
			s.problem("NOT DELIVERED", "%s lists %s as %v, and %s does not have it", m.primary.name, m.ID, states, a)
		}
	}
}

func (s *topology) checkUncopied(h *host, uncopied []*message, counted uint64) {
	if uncopied == nil {
		return
	}
	s.model.note(oneCopy, uncopied...)
	gone := s.reportedGone(h)
	if uint64(len(uncopied)) > counted+gone || !s.mayRunShort(s.tierOf(h)) {
		const format = "%s has no copy of %s and %d more that have not arrived; it counts %d with one copy, and %d gone"
		s.problem("NO COPY", format, h.name, uncopied[0].ID, len(uncopied)-1, counted, gone)
	}
}

func isUnsettled(state string) bool {
	return state != api.Delivered && state != api.Discarded && state != api.Superseded
}
