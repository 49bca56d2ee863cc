package routing

import (
	"slices"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
)

// A destination with sites has two kinds of route. A broadcast, which is a message to all sites, takes the route with
// the destination's own name, so it is stored only once. A message that is addressed to one site takes that site's
// route.

// A Roster says which sites have a queue at a destination. Has never blocks.
type Roster interface{ Has(site string) bool }

// SiteRoute returns the name of the route, and of the queue, for one of a destination's sites.
func SiteRoute(destination, site string) string { return destination + ":" + site }

// SplitRoute splits the name of a site's route or queue into its destination and site. For any other name, site is
// empty.
func SplitRoute(route string) (destination, site string) {
	destination, site, _ = strings.Cut(route, ":")
	return destination, site
}

// Owner returns the destination that a route belongs to.
func Owner(route string) string {
	destination, _ := SplitRoute(route)
	return destination
}

// Addressed returns the name of an extra route, which is used only for totals. It covers all of a destination's new
// messages that are addressed to one site: those whose Envelope.To is set.
func Addressed(destination string) string { return addressedPrefix + destination }

// offers reports whether the rule takes a message. It does not check that the site of an addressed message exists.
func (r *Rule) offers(e *envelope.Envelope) bool {
	return r.Takes(e.Topic) && (e.To == "" || !r.broadcastsOnly)
}

// Route returns the name of the route that a message takes at the rule's destination. The result is false if the
// destination does not take the message, or does not have the site that the message is addressed to.
func (r *Rule) Route(e *envelope.Envelope) (string, bool) {
	switch {
	case !r.offers(e):
		return "", false
	case r.Sites == nil || e.To == "":
		return r.Destination, true
	}
	return SiteRoute(r.Destination, e.To), r.Sites.Has(e.To)
}

// Keeps reports whether a stored message with this topic may stay in a queue under this table. A site's queue keeps
// messages of every topic, as long as the site exists.
func (t Table) Keeps(queue, topic string) bool {
	destination, site := SplitRoute(queue)
	rule := t.Find(destination)
	if rule == nil || rule.Sites == nil {
		return rule != nil && site == "" && rule.Takes(topic)
	}
	if site == "" { // This is the destination's own queue, which has the messages to all sites that no site took.
		return rule.Takes(topic)
	}
	return rule.Sites.Has(site)
}

// Without returns a copy of t without the given destination.
func (t Table) Without(destination string) Table {
	return slices.DeleteFunc(slices.Clone(t), func(r Rule) bool { return r.Destination == destination })
}

// Below returns the table for messages that this node, as a site, has received over the link named destination. The
// messages are not sent back over that link. A message that is addressed to one site has reached that site, so it is
// not routed to this node's own sites.
func (t Table) Below(destination string) Table {
	t = t.Without(destination)
	for i := range t {
		t[i].broadcastsOnly = t[i].Sites != nil
	}
	return t
}

// appendAddressed appends the routes for messages that are addressed to single sites of the rule's destination. It
// appends one route for each such site, and one more route that counts all those messages.
func appendAddressed(routes []journal.Route, rule *Rule, envelopes []envelope.Envelope) []journal.Route {
	var indexes map[string]int // by site: the index of the site's route in routes
	sum := journal.Route{Destination: Addressed(rule.Destination)}
	for i := range envelopes {
		e := &envelopes[i]
		if e.To == "" || !rule.offers(e) {
			continue
		}
		k, known := indexes[e.To]
		if !known && !rule.Sites.Has(e.To) {
			continue
		}
		if !known {
			if indexes == nil {
				indexes = map[string]int{}
			}
			k = len(routes)
			indexes[e.To] = k
			routes = append(routes, journal.Route{Destination: SiteRoute(rule.Destination, e.To), Rule: rule.ID()})
		}
		r := &routes[k]
		r.Mask = append(r.Mask, make([]byte, i/8+1-len(r.Mask))...)
		r.Mask[i/8] |= 1 << (i % 8)
		r.Tally = r.Tally.Plus(Tally(e))
		sum.Tally = sum.Tally.Plus(Tally(e))
		if int(r.Tally.Count) == len(envelopes) {
			r.Mask = nil
		}
	}
	if indexes == nil {
		return routes
	}
	return append(routes, sum)
}

// unrouted reports whether the i'th message of an entry must count as unrouted. That is so if the message goes to no
// destination, or if it is addressed to a site and no route leads to that site.
func (t Table) unrouted(routes []journal.Route, i int, e *envelope.Envelope) bool {
	taken := false
	for k := range routes {
		if r := &routes[k]; r.Has(i) && IsDestination(r.Destination) {
			if _, site := SplitRoute(r.Destination); site != "" || e.To == "" {
				return false
			}
			taken = true
		}
	}
	return !taken || slices.ContainsFunc(t, func(r Rule) bool { return r.Sites != nil && r.offers(e) })
}

// Union returns a route that has the records of both a and b, which are routes of one journal entry. If one of them is
// nil, Union returns the other. The result's Before (the total of earlier entries) then counts only that other route.
func Union(a, b *journal.Route) *journal.Route {
	if a == nil {
		return b
	}
	if b == nil {
		return a
	}
	both := &journal.Route{
		Rule:   a.Rule,
		Tally:  a.Tally.Plus(b.Tally),
		Before: a.Before.Plus(b.Before),
		Mask:   make([]byte, max(len(a.Mask), len(b.Mask))),
	}
	copy(both.Mask, a.Mask)
	for i, bits := range b.Mask {
		both.Mask[i] |= bits
	}
	return both
}
