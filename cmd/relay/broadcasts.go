package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/relay/relay/internal/admin"
	"github.com/relay/relay/internal/api"
)

// byRecord puts together the matches of each broadcast, which has one for each site.
func byRecord(matches []admin.Match) (groups [][]admin.Match) {
	for i, m := range matches {
		if i > 0 && m.Site != "" &&
			strings.TrimSuffix(m.Ref, m.Site) == strings.TrimSuffix(matches[i-1].Ref, matches[i-1].Site) {
			groups[len(groups)-1] = append(groups[len(groups)-1], m)
		} else {
			groups = append(groups, []admin.Match{m})
		}
	}
	return groups
}

// broadcast shows a message once, and names the sites that do not have it.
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
	p.row(
		fmt.Sprintf(
			"%s: delivered to %s of %s",
			matches[0].ID,
			number(len(sites[api.Delivered])),
			counted(len(matches), "site"),
		),
	)
	for _, state := range states {
		slices.SortFunc(sites[state], api.Naturally)
		p.field(state, strings.Join(sites[state], ", "))
	}
	p.content(matches[0])
}
