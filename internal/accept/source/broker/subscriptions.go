package broker

import (
	"bytes"
	"slices"

	"github.com/relay/relay/internal/base/wire"
)

// subscriptions is what the node knows of the filters in its session at the broker. MQTT has no way to list them. They
// are stored in a note:
//
//	session  string: the broker's address and the client id
//	then, for each filter in asked: the filter as a string, and 1 if it is also in granted, else 0
type subscriptions struct {
	note    Note
	session string

	asked      []string // the filters that the session may have; those that leave the config are unsubscribed
	granted    []string // the filters that the session surely has
	hadSession bool     // set if the node has connected to this broker with this client id before
}

func (s *subscriptions) load(o *Options) {
	*s = subscriptions{note: o.Note, session: o.Broker.Target.Address + " " + o.Broker.ClientID}
	r := wire.Reader{Rest: s.note.Load()}
	s.hadSession = r.Text() == s.session
	for r.More() {
		filter := r.Text()
		s.asked = append(s.asked, filter)
		if r.Uint() == 1 && s.hadSession {
			s.granted = append(s.granted, filter)
		}
	}
}

func (s *subscriptions) setAsked(filters []string) {
	s.asked = filters
	s.save()
}

func (s *subscriptions) setGranted(filters []string) {
	s.granted = filters
	s.save()
}

func (s *subscriptions) save() {
	if len(s.asked) == 0 {
		return
	}
	value := wire.Bytes(nil, s.session)
	for _, filter := range s.asked {
		var granted uint64
		if slices.Contains(s.granted, filter) {
			granted = 1
		}
		value = wire.Uints(wire.Bytes(value, filter), granted)
	}
	if !bytes.Equal(value, s.note.Load()) {
		_ = s.note.Save(value) // The journal reports its own failure, and the next change is saved again.
	}
}

// without returns the filters that are not among others.
func without(filters, others []string) []string {
	return slices.DeleteFunc(slices.Clone(filters), func(f string) bool { return slices.Contains(others, f) })
}
