// Package routing decides which destinations a message is for when the message is accepted. It writes that decision on
// the message's journal entry, as routes. So a later edit of the config cannot make a destination overlook its backlog.
// Also, a destination can pass on a block of packed messages without unpacking it.
package routing

import (
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
)

// These are the names of special routes. A route says which of a journal entry's records are for a destination. No
// configured destination can have one of these names.
const (
	// Accepted is a route that every new message has. The route has no queue, and is used only to count the messages.
	Accepted = ""
	// Unrouted is the route of a message that arrived on the link and that no destination takes.
	Unrouted = "(unrouted)"
	// Requeues is a route of every requeued record (a record that was written to the journal again). It lets a search
	// tell which of the journal's files hold such records.
	Requeues = "(requeued)"

	delayedPrefix   = "(delayed)"
	addressedPrefix = "(addressed)"
)

// Delayed returns the name of the route that counts a sink's new messages that have a delay. The count is used to
// reserve room for parking those messages.
func Delayed(destination string) string { return delayedPrefix + destination }

// DelayedFor takes the name of a route that counts a sink's delayed messages, and returns the sink's name. ok is false
// for any other route.
func DelayedFor(route string) (destination string, ok bool) {
	return strings.CutPrefix(route, delayedPrefix)
}

// IsDestination reports whether a route leads to a queue. It is false for the routes that only count messages, such as
// Accepted.
func IsDestination(route string) bool {
	return route != Accepted && route != Requeues && !strings.HasPrefix(route, delayedPrefix) &&
		!strings.HasPrefix(route, addressedPrefix)
}

// A Rule says which topics a destination takes.
type Rule struct {
	Destination string
	Topics      []string
	Sink        bool   // set if the destination is an application, and not another relay
	Sites       Roster // the destination's sites; nil unless it has sites
	// MayBeSite reports whether an invited sender must be treated as a site, although it is not in the list of the
	// destination's sites. MayBeSite may be nil.
	MayBeSite func(name string) bool

	broadcastsOnly bool // if set, the destination takes no message that is addressed to a single site
}

// Takes reports whether the rule matches a topic.
func (r *Rule) Takes(topic string) bool {
	return envelope.MatchAny(r.Topics, topic)
}

// ID returns a hash of the rule's topics, so rules with the same list of topics have the same ID.
func (r *Rule) ID() uint64 { return xxhash.Sum64String(strings.Join(r.Topics, "\n")) >> 29 }

// A Table holds one Rule for each of a node's destinations. A table does not change once it is in use.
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

// Pack packs new messages into routed journal entries, and appends the entries to dst. It flags each message that goes
// both to a sink and to another relay, so that later nodes know that a sink has taken the message.
func (t Table) Pack(dst []journal.Entry, envelopes []envelope.Envelope) []journal.Entry {
	return t.PackInto(nil, dst, envelopes)
}

// PackInto is like Pack, but takes the memory for the entries' bodies from arena.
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

// Entry returns the journal entry, with its routes, for a packed block of new messages. envelopes must be the same
// messages, unpacked.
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
			// Leave out a message that is addressed to one site: it gets that site's own route below.
			return rule.offers(m) && (rule.Sites == nil || m.To == "")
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

// choose returns a route with the messages for which takes returns true. takes must depend only on a message's topic
// and site, because choose reuses the result for the next message if that has the same topic and site.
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

// Tally returns the count (one) and the payload bytes that a message adds to a backlog.
func Tally(e *envelope.Envelope) journal.Tally {
	return journal.Tally{Count: 1, Bytes: uint64(len(e.Data))}
}
