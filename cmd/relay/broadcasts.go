package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/relay/relay/internal/admin"
	"github.com/relay/relay/internal/api"
)

// byRecord groups the search results that belong to the same record. A broadcast, which is a message for many sites, is
// one record but gives one result for each site. The results of a broadcast are next to each other in matches.
func byRecord(matches []admin.Match) (groups [][]admin.Match) {
	for i, m := range matches {
		if i > 0 && m.Site != "" && recordRef(m) == recordRef(matches[i-1]) {
			groups[len(groups)-1] = append(groups[len(groups)-1], m)
		} else {
			groups = append(groups, []admin.Match{m})
		}
	}
	return groups
}

// recordRef returns a text that identifies the record of a search result. The text is the result's Ref, without the
// site name that ends the Ref of a message for a site.
func recordRef(m admin.Match) string { return strings.TrimSuffix(m.Ref, m.Site) }

// broadcast prints a message that goes to many sites. It prints the content once, and lists the sites where the message
// is not delivered, grouped by the message's state there. matches has one item for each site.
func (p page) broadcast(matches []admin.Match) {
	var states []string
	sites := map[string][]string{}
	for _, m := range matches {
		state := stateOf(m.Message)
		if sites[state] == nil && state != api.Delivered {
			states = append(states, state)
		}
		sites[state] = append(sites[state], m.Site)
	}

	delivered := number(len(sites[api.Delivered]))
	p.row(fmt.Sprintf("%s: delivered to %s of %s", matches[0].ID, delivered, counted(len(matches), "site")))
	for _, state := range states {
		slices.SortFunc(sites[state], api.Naturally)
		p.field(state, strings.Join(sites[state], ", "))
	}
	for _, m := range matches {
		p.changes(m.Changes, m.Site)
	}
	p.content(matches[0])
}
