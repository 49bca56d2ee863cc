package operate

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
)

// A ref names one record at one destination. As text it is HOME@DESTINATION, or HOME.SERIAL@DESTINATION.
type ref struct {
	home        routing.Location // as in routing.Lineage
	serial      uint64           // tells apart those of format 1, whose home is not known exactly; else zero
	destination string           // the name of its queue
}

func parkedRef(m *parked.Message) ref {
	if m.Home == routing.Nowhere {
		return ref{serial: m.Ref, destination: m.Destination}
	}
	return ref{home: m.Home, destination: m.Destination}
}

func (r ref) compare(other ref) int {
	return cmp.Or(
		cmp.Compare(r.home, other.home),
		cmp.Compare(r.serial, other.serial),
		cmp.Compare(r.destination, other.destination),
	)
}

// cursor returns where a scan of the parked store must begin to reach r.
func (r ref) cursor() parked.Cursor {
	if r.home == routing.Nowhere {
		return parked.Cursor{Ref: r.serial}
	}
	return parked.Cursor{Home: r.home}
}

func (r ref) String() string {
	text := strconv.FormatUint(uint64(r.home), 10)
	if r.serial != 0 {
		text += "." + strconv.FormatUint(r.serial, 10)
	}
	return text + "@" + strings.TrimPrefix(r.destination, routing.Unrouted) // whose brackets a shell would read
}

func parseRef(text string) (r ref, ok bool) {
	numbers, destination, _ := strings.Cut(text, "@")
	home, serial, _ := strings.Cut(numbers, ".")
	number, _ := strconv.ParseUint(home, 10, 63)
	r.home = routing.Location(number)
	r.serial, _ = strconv.ParseUint(serial, 10, 63)
	r.destination = cmp.Or(destination, routing.Unrouted)
	return r, r.String() == text
}

// A selector is a filter that is ready to be applied.
type selector struct {
	api.Filter
	ref  *ref
	asOf *asOf
}

func newSelector(f *api.Filter) (selector, error) {
	s := selector{Filter: *f}
	if f.Ref != "" {
		r, ok := parseRef(f.Ref)
		if !ok {
			return s, fmt.Errorf(
				"%w: %.80q is not a ref: copy one from `relay messages` or `relay dead list`",
				api.ErrInvalid,
				f.Ref,
			)
		}
		s.ref = &r
	}
	return s, nil
}

// from returns the lowest ref that s can pick.
func (s *selector) from() ref {
	if s.ref != nil {
		return *s.ref
	}
	return ref{}
}

// picksMessage reports whether s picks a message, whatever its state and destination.
func (s *selector) picksMessage(e *envelope.Envelope) bool {
	return (s.ID == "" || s.ID == e.ID) && (s.Key == "" || s.Key == e.Key) && (s.Origin == "" || s.Origin == e.Origin) &&
		(s.Topic == "" || envelope.Match(s.Topic, e.Topic)) &&
		(s.Since.IsZero() || !e.Time.Before(s.Since.Truncate(time.Millisecond))) &&
		(s.Before.IsZero() || e.Time.Before(s.Before))
}

func (s *selector) picksDestination(name string) bool {
	destination, site := routing.SplitRoute(name)
	return (s.Destination == "" || s.Destination == destination) && (s.Site == "" || s.Site == site) &&
		(s.ref == nil || s.ref.destination == name)
}

func (s *selector) picksRef(r ref) bool {
	return s.picksDestination(r.destination) && (s.ref == nil || *s.ref == r) &&
		(s.asOf == nil || r.home.Before(s.asOf.head))
}

func (s *selector) picksState(state string) bool { return s.State == "" || s.State == state }

// scope is the part of s that the parked store applies without reading messages.
func (s *selector) scope(destination string, state parked.State) bool {
	return s.picksDestination(destination) && s.picksState(parkedState(state))
}

// onlyParked reports whether s asks for something that only a parked message has.
func (s *selector) onlyParked() bool { return s.Reason != "" || s.Error != "" || s.Reply != "" }

func (s *selector) picksParked(m *parked.Message) bool {
	cause, reply := m.Cause()
	return s.picksMessage(&m.Envelope) && s.picksRef(parkedRef(m)) && (s.Reason == "" || s.Reason == parkedReason(m)) &&
		(s.Error == "" || s.Error == cause) && (s.Reply == "" || s.Reply == reply) &&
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
