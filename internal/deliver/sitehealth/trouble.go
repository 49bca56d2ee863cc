package sitehealth

import (
	"cmp"
	"slices"

	"github.com/relay/relay/internal/api"
)

// Describe sets the fields Health and Trouble of each site. It then moves the sites in trouble to the front, the most
// urgent first. Next come the sites that receive, and are now away. Sites of equal urgency keep their order.
func (b *Board) Describe(sites []api.Site) {
	for i := range sites {
		e := b.entry(sites[i].Name)
		sites[i].Health = e.health
		sites[i].Trouble = troubleOf(&sites[i], e)
	}
	kinds := api.Troubles()
	rank := func(s *api.Site) int {
		switch {
		case len(s.Trouble) > 0:
			return slices.Index(kinds, s.Trouble[0])
		case s.Invited && !s.Connected && len(s.Receive) > 0:
			return len(kinds)
		}
		return len(kinds) + 1
	}
	slices.SortStableFunc(sites, func(a, b api.Site) int { return cmp.Compare(rank(&a), rank(&b)) })
}

// troubleOf lists a site's kinds of trouble, the most urgent first. The report of a revoked site does not count,
// because that site can never correct it.
func troubleOf(s *api.Site, e entry) []string {
	if !s.Invited || e.health == nil {
		e = entry{health: &api.Health{}}
	}
	trouble := []string{}
	add := func(kind string, applies bool) {
		if applies {
			trouble = append(trouble, kind)
		}
	}
	add(api.TroubleFull, e.health.Full)
	add(api.TroubleStuck, len(e.health.Stuck) > 0)
	add(api.TroubleSilent, s.Invited && s.Silent)
	add(api.TroubleDead, e.health.Dead+s.Dead+s.RemoteDead > 0)
	add(api.TroubleAwaited, !s.Connected && s.Pending+s.Forwarded > 0)
	add(api.TroubleOld, e.old)
	return trouble
}

// Count counts the invited sites by their last reports.
func (b *Board) Count(invited []string) *api.SiteHealth {
	counts := &api.SiteHealth{}
	add := func(count *int, applies bool) {
		if applies {
			*count++
		}
	}
	for _, site := range invited {
		e := b.entry(site)
		if e.health == nil {
			counts.Unreported++
			continue
		}
		add(&counts.Full, e.health.Full)
		add(&counts.Stuck, len(e.health.Stuck) > 0)
		add(&counts.Dead, e.health.Dead > 0)
		add(&counts.Old, e.old)
	}
	return counts
}
