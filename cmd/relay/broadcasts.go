package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/relay/relay/internal/admin"
	"github.com/relay/relay/internal/api"
)

// byRecord groups the matches that belong to the same record. A broadcast is one record with a match for each site, and
// those matches are next to each other.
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

// recordRef returns a match's ref without the site's name at its end.
func recordRef(m admin.Match) string { return strings.TrimSuffix(m.Ref, m.Site) }

// broadcast shows a message for many sites once, and lists by state the sites where it is not delivered.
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
	p.content(matches[0])
}
