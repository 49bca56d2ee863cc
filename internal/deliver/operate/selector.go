package operate

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/transport"
)

// A selector is an api.Filter that has been checked and parsed. It picks the messages that a search or a command
// applies to.
type selector struct {
	api.Filter
	ref  *ref
	asOf *asOf
	// names, if set, limits the selection to the messages that it has.
	names map[transport.MessageName]*copies

	// These two fields are set only when a source's messages are being dropped. They limit the selection to the given
	// messages of the source's lane, at the given destinations.
	part         *receipts.Part
	destinations map[string]bool
}

func newSelector(f *api.Filter) (selector, error) {
	s := selector{Filter: *f}
	if f.Ref != "" {
		r, ok := parseRef(f.Ref)
		if !ok {
			const text = "%w: %.80q is not a ref: copy one from `relay messages` or `relay dead list`"
			return s, fmt.Errorf(text, api.ErrInvalid, f.Ref)
		}
		s.ref = &r
	}
	return s, nil
}

// from returns the first record, in the order of search results, that the filter can pick. A search starts there.
func (s *selector) from() ref {
	if s.ref != nil {
		return *s.ref
	}
	return ref{}
}

// picksMessage reports whether the filter picks a message, whatever its state and destination.
func (s *selector) picksMessage(e *envelope.Envelope) bool {
	return (s.ID == "" || s.ID == e.ID) &&
		(s.names == nil || s.names[nameOf(e)] != nil) &&
		(s.Key == "" || s.Key == e.Key) &&
		(s.Origin == "" || s.Origin == e.Origin) &&
		(s.Topic == "" || envelope.Match(s.Topic, e.Topic)) &&
		(s.Since.IsZero() || !e.Time.Before(s.Since.Truncate(time.Millisecond))) &&
		(s.Before.IsZero() || e.Time.Before(s.Before))
}

func (s *selector) picksDestination(name string) bool {
	destination, site := routing.SplitRoute(name)
	return (s.Destination == "" || s.Destination == destination) &&
		(s.Site == "" || s.Site == site) &&
		(s.destinations == nil || s.destinations[destination]) &&
		(s.ref == nil || s.ref.destination == name)
}

func (s *selector) picksRef(r ref) bool {
	return s.picksDestination(r.destination) &&
		(s.ref == nil || *s.ref == r) &&
		(s.asOf == nil || r.home.Before(s.asOf.head))
}

func (s *selector) picksSource(source routing.Source) bool {
	return s.part == nil || s.part.Has(source)
}

// picksAnySource reports whether the filter picks any of the first count records of an entry, judging only by the lane
// and position that each had at its sender.
func (s *selector) picksAnySource(lineages *routing.Lineages, count int) bool {
	for i := range count {
		if s.picksSource(lineages.Source(i)) {
			return true
		}
	}
	return false
}

func (s *selector) picksState(state string) bool { return s.State == "" || s.State == state }

// scope reports whether the filter can pick any parked message that has this destination and this state. The parked
// store applies this test without reading any message.
func (s *selector) scope(destination string, state parked.State) bool {
	return s.picksDestination(destination) && s.picksState(parkedState(state))
}

// onlyParked reports whether the filter tests a field that only parked messages have.
func (s *selector) onlyParked() bool { return s.Reason != "" || s.Error != "" || s.Reply != "" }

func (s *selector) picksParked(m *parked.Message) bool {
	cause, reply := m.Cause()
	return s.picksMessage(&m.Envelope) &&
		s.picksSource(m.Source) &&
		s.picksRef(parkedRef(m)) &&
		(s.Reason == "" || s.Reason == parkedReason(m)) &&
		(s.Error == "" || s.Error == cause) &&
		(s.Reply == "" || s.Reply == reply) &&
		(s.asOf == nil || m.Died <= s.asOf.moment)
}

func parkedState(s parked.State) string {
	switch s {
	case parked.Dead:
		return api.Dead
	case parked.Delayed:
		return api.Delayed
	default:
		return api.Retrying
	}
}

func parkedReason(m *parked.Message) string {
	switch m.State {
	case parked.Behind:
		return api.BehindKey
	case parked.Contested:
		return api.OnClaim
	default:
		return m.Reason
	}
}

// checkFilter parses an operator's filter. It refuses a filter with an unknown destination, an unknown site or a
// malformed ref (the name of one record).
func (o *Operator) checkFilter(s *Snapshot, f *api.Filter) (selector, error) {
	if f.Destination != "" && !o.knowsDestination(s, f.Destination) {
		return selector{}, NoSuchDestination(f.Destination)
	}
	if f.Site != "" && !o.knowsSite(s, f.Site) {
		const text = "%w: no destination has a site named %.80q; `relay sites` lists them"
		return selector{}, fmt.Errorf(text, api.ErrNotFound, f.Site)
	}
	return newSelector(f)
}

// knowsDestination reports whether a destination is configured, or still has parked messages.
func (o *Operator) knowsDestination(s *Snapshot, name string) bool {
	if s.find(name) != nil && routing.Owner(name) == name {
		return true
	}
	isOwn := func(queue string) bool { return routing.Owner(queue) == name }
	return slices.ContainsFunc(o.dir.Parked.Destinations(), isOwn)
}

// knowsSite reports whether a site has a queue at some destination, or still has parked messages.
func (o *Operator) knowsSite(s *Snapshot, site string) bool {
	hasSite := func(d Destination) bool { return d.Fleet != nil && d.Fleet.Sites.Has(site) }
	isOwn := func(queue string) bool { return strings.HasSuffix(queue, ":"+site) }
	return slices.ContainsFunc(s.Destinations, hasSite) || slices.ContainsFunc(o.dir.Parked.Destinations(), isOwn)
}
