// Package routing decides which destinations a message is for when the message is accepted, and writes that on its
// journal entry. So a later edit of the config cannot make a destination overlook its backlog, and a destination can
// pass on a block without opening it.
package routing

import (
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
)

// Names of routes that no configured destination can have.
const (
	// Accepted is the route of every new message. It has no queue, and only counts the messages.
	Accepted = ""
	// Unrouted is the route of a message that arrived on the link and that no destination takes.
	Unrouted = "(unrouted)"
	// Requeues is a route of every requeued record, so that a search can tell which segments hold one.
	Requeues = "(requeued)"

	delayedPrefix   = "(delayed)"
	addressedPrefix = "(addressed)"
)

// Delayed returns the name of the route that counts a sink's new messages that have a delay. Room
// is reserved for parking them.
func Delayed(destination string) string { return delayedPrefix + destination }

// DelayedFor is the reverse of Delayed.
func DelayedFor(route string) (destination string, ok bool) {
	return strings.CutPrefix(route, delayedPrefix)
}

// IsDestination reports whether a route has a queue, and is not only there to be counted.
func IsDestination(route string) bool {
	return route != Accepted && route != Requeues && !strings.HasPrefix(route, delayedPrefix) &&
		!strings.HasPrefix(route, addressedPrefix)
}

// A Rule says which topics a destination takes.
type Rule struct {
	Destination string
	Topics      []string
	Sink        bool   // the destination is an application, and not another relay
	Sites       Roster // nil unless the destination has sites
	// MayBeSite reports whether the messages of an invited sender must count as a site's, although Sites does
	// not have its name. It may be nil.
	MayBeSite func(name string) bool

	broadcastsOnly bool // the destination takes no message that is addressed to one site
}

// Takes reports whether the rule matches a topic.
func (r *Rule) Takes(topic string) bool {
	return envelope.MatchAny(r.Topics, topic)
}

// ID is equal for rules with the same topics.
func (r *Rule) ID() uint64 { return xxhash.Sum64String(strings.Join(r.Topics, "\n")) >> 29 }

// A Table is the rules of all a node's destinations. A table does not change once it is in use.
type Table []Rule

// Takes reports whether any rule matches a topic.
func (t Table) Takes(topic string) bool {
	return slices.ContainsFunc(t, func(r Rule) bool { return r.Takes(topic) })
}

// Find returns a destination's rule, or nil.
func (t Table) Find(destination string) *Rule {
	for i := range t {
		if t[i].Destination == destination {
			return &t[i]
		}
	}
	return nil
}

// Forwards reports whether a topic goes to another relay, and whether it goes to a sink.
func (t Table) Forwards(topic string) (forwards, sinks bool) {
	for i := range t {
		if t[i].Takes(topic) {
			forwards = forwards || !t[i].Sink
			sinks = sinks || t[i].Sink
		}
	}
	return forwards, sinks
}

// Pack appends the entries for new messages to dst. It sets Sunk on each message that goes both to a sink
// and to another relay.
func (t Table) Pack(dst []journal.Entry, envelopes []envelope.Envelope) []journal.Entry {
	return t.PackInto(nil, dst, envelopes)
}

// PackInto is Pack, with the entries' bodies in an arena.
func (t Table) PackInto(arena *envelope.Arena, dst []journal.Entry, envelopes []envelope.Envelope) []journal.Entry {
	var forwards, sinks bool
	for i := 0; i < len(envelopes) && len(t) > 1; i++ {
		if i == 0 || envelopes[i].Topic != envelopes[i-1].Topic {
			forwards, sinks = t.Forwards(envelopes[i].Topic)
		}
		envelopes[i].Trail.Sunk = envelopes[i].Trail.Sunk || (forwards && sinks)
	}
	for len(envelopes) > 0 {
		block, n := arena.Pack(envelope.Share(envelopes))
		dst = append(dst, t.Entry(block, envelopes[:n]))
		envelopes = envelopes[n:]
	}
	return dst
}

// Entry returns the entry for a block of new messages, whose content is envelopes.
func (t Table) Entry(block envelope.Block, envelopes []envelope.Envelope) journal.Entry {
	e := journal.Entry{Count: len(envelopes), Body: block, Meta: Meta{}.encode(envelopes), Tags: Tags(envelopes)}
	e.Routes = make([]journal.Route, 1, 2)
	e.Routes[0] = journal.Route{Destination: Accepted, Tally: journal.Tally{Count: uint64(len(envelopes))}}
	add := func(destination string, rule uint64, takes func(int) bool) {
		if route := choose(envelopes, takes); route.Tally.Count > 0 {
			route.Destination = destination
			route.Rule = rule
			e.Routes = append(e.Routes, route)
		}
	}
	delays := false
	for i := range envelopes {
		delays = delays || envelopes[i].Delay > 0
	}
	for i := range t {
		rule := &t[i]
		add(rule.Destination, rule.ID(), func(i int) bool {
			m := &envelopes[i]
			return rule.offers(m) && (rule.Sites == nil || m.To == "") // an addressed message has its site's route
		})
		if rule.Sites != nil {
			e.Routes = appendAddressed(e.Routes, rule, envelopes)
		} else if delays && rule.Sink {
			e.Routes = appendDelayed(e.Routes, rule, envelopes)
		}
	}
	add(Unrouted, 0, func(i int) bool { return t.unrouted(e.Routes, i, &envelopes[i]) })
	return e
}

// appendDelayed appends the route that counts a sink's delayed messages, if it has any.
func appendDelayed(routes []journal.Route, rule *Rule, envelopes []envelope.Envelope) []journal.Route {
	route := journal.Route{Destination: Delayed(rule.Destination)}
	for i := range envelopes {
		if m := &envelopes[i]; m.Delay > 0 && rule.Takes(m.Topic) {
			route.Tally = route.Tally.Plus(Tally(m))
		}
	}
	if route.Tally.Count == 0 {
		return routes
	}
	return append(routes, route)
}

// choose returns the route of the messages that takes picks. takes must depend only on a message's topic and site,
// since it is not asked again for a message that has the same as the one before.
func choose(envelopes []envelope.Envelope, takes func(i int) bool) (route journal.Route) {
	var mask [envelope.BlockCount / 8]byte
	var taken bool
	for i := range envelopes {
		e := &envelopes[i]
		if i == 0 || e.Topic != envelopes[i-1].Topic || e.To != envelopes[i-1].To {
			taken = takes(i)
		}
		if taken {
			mask[i/8] |= 1 << (i % 8)
			route.Tally = route.Tally.Plus(Tally(e))
		}
	}
	if n := int(route.Tally.Count); n > 0 && n < len(envelopes) {
		route.Mask = slices.Clone(mask[:(len(envelopes)+7)/8])
	}
	return route
}

// Tally returns what one message adds to a backlog.
func Tally(e *envelope.Envelope) journal.Tally {
	return journal.Tally{Count: 1, Bytes: uint64(len(e.Data))}
}
