// Package routing decides, as messages are accepted, which destinations they are for, and writes
// that on their journal entries. A later edit of the config therefore cannot make a destination
// overlook its backlog, and a destination can pass on a block without opening it.
package routing

import (
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/journal"
)

// Names of routes that no configured destination can have.
const (
	// Accepted is the route of every new message. Nothing reads it: its tally is their count.
	Accepted = ""
	// Unrouted is the route of a message that arrived on the link and that no destination takes.
	Unrouted = "(unrouted)"
)

// A Rule says which topics a destination takes.
type Rule struct {
	Destination string
	Topics      []string
	Sink        bool // it is an application, and not another relay

	// MaxPending, unless zero, is the most that Pending, the bytes of its backlog, may reach.
	MaxPending uint64
	Pending    func() uint64
}

// Takes reports whether the rule matches a topic.
func (r *Rule) Takes(topic string) bool {
	return slices.ContainsFunc(r.Topics, func(pattern string) bool { return envelope.Match(pattern, topic) })
}

// ID is equal for rules with the same topics.
func (r *Rule) ID() uint64 { return xxhash.Sum64String(strings.Join(r.Topics, "\n")) >> 29 }

// A Table is the rules of all a node's destinations. It does not change once in use.
type Table []Rule

// Takes reports whether any rule matches a topic.
func (t Table) Takes(topic string) bool {
	return slices.ContainsFunc(t, func(r Rule) bool { return r.Takes(topic) })
}

// Pack appends the entries for new messages to dst.
func (t Table) Pack(dst []journal.Entry, envelopes []envelope.Envelope) []journal.Entry {
	for len(envelopes) > 0 {
		block, n := envelope.Pack(envelopes)
		dst, envelopes = append(dst, t.Entry(block, envelopes[:n])), envelopes[n:]
	}
	return dst
}

// Entry returns the entry for a block of new messages, whose content is envelopes.
func (t Table) Entry(block envelope.Block, envelopes []envelope.Envelope) journal.Entry {
	e := journal.Entry{Count: len(envelopes), Body: block, Meta: Meta{}.encode(envelopes)}
	e.Routes = append(make([]journal.Route, 0, 2), journal.Route{Destination: Accepted, Tally: journal.Tally{Count: uint64(len(envelopes))}})
	add := func(destination string, rule uint64, takes func(string) bool) {
		if route := choose(envelopes, takes); route.Tally.Count > 0 {
			route.Destination, route.Rule = destination, rule
			e.Routes = append(e.Routes, route)
		}
	}
	for i := range t {
		add(t[i].Destination, t[i].ID(), t[i].Takes)
	}
	add(Unrouted, 0, func(topic string) bool { return !t.Takes(topic) })
	return e
}

func choose(envelopes []envelope.Envelope, takes func(topic string) bool) (route journal.Route) {
	var mask [envelope.BlockCount / 8]byte
	var taken bool
	for i := range envelopes {
		e := &envelopes[i]
		if i == 0 || e.Topic != envelopes[i-1].Topic {
			taken = takes(e.Topic)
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

// Return appends to dst the entries that bring messages back as new records, for one destination.
func Return(dst []journal.Entry, destination string, meta Meta, envelopes []envelope.Envelope) []journal.Entry {
	for len(envelopes) > 0 {
		block, n := envelope.Pack(envelopes)
		route := choose(envelopes[:n], func(string) bool { return !meta.Has(Settled) })
		route.Destination = destination
		dst = append(dst, journal.Entry{Count: n, Body: block, Meta: meta.encode(envelopes[:n]), Routes: []journal.Route{route}})
		envelopes = envelopes[n:]
	}
	return dst
}

// Tally returns what one message adds to a backlog.
func Tally(e *envelope.Envelope) journal.Tally {
	return journal.Tally{Count: 1, Bytes: uint64(len(e.Data))}
}
