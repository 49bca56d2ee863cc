package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/api"
)

func (a *app) sitesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sites [NAME]",
		Short: "List the sites, with their health and what waits at each and for it",
		Long: `List the relays that this secondary has invited, those in trouble first. BACKLOG
waits at the site, and PENDING waits here for it. With a NAME, show the site's
last report, and say why its messages wait.`,
		Example: `  relay sites
  relay sites store-12
  relay sites --json | jq -r '.sites[] | select(.health.full) | .name'`,
		Args: takes(0, 1),
	}
	return a.asSecondaryRemote(cmd, func(ctx context.Context, r remote, args []string) error {
		var all api.Sites
		err := promptly(ctx, func(ctx context.Context) (err error) {
			all.Sites, err = r.Sites(ctx)
			return err
		})
		if len(args) == 1 {
			all.Sites = slices.DeleteFunc(all.Sites, func(s api.Site) bool { return s.Name != args[0] })
		}
		switch {
		case err != nil:
			return err
		case len(args) == 1 && len(all.Sites) == 0:
			return fmt.Errorf("no site is named %q; 'relay sites' lists them", args[0])
		case r.json:
			return a.printJSON(all)
		case len(all.Sites) == 0:
			a.notef("There are no sites. 'relay invite NAME' adds one.")
			return nil
		}
		p := newPage(a.stdout)
		p.sites(all.Sites)
		if len(args) == 1 {
			p.row()
			p.field("receives", strings.Join(all.Sites[0].Receive, ", "))
			p.field("cause", all.Sites[0].Cause)
			p.field("next step", all.Sites[0].NextStep)
			p.health(all.Sites[0])
		}
		return p.Flush()
	})
}

func (p page) sites(sites []api.Site) {
	p.row("SITE", "STATE", "LAST HEARD", "BACKLOG", "PENDING", "FORWARDED", "DELIVERED", "DEAD",
		"VERSION", "TROUBLE")
	for _, s := range sites {
		heard := "never"
		if s.LastHeard != nil {
			heard = span(time.Since(*s.LastHeard).Seconds()) + " ago"
		}
		version := "-"
		if s.Health != nil {
			version = cmp.Or(s.Health.Version, version)
		}
		p.row(s.Name, siteState(s), heard,
			number(s.Backlog), number(s.Pending), number(s.Forwarded), number(s.Delivered), number(s.Dead+s.RemoteDead),
			version, siteTrouble(s))
	}
}

func siteState(s api.Site) string {
	switch {
	case !s.Invited:
		return "revoked"
	case s.Connected:
		return "connected"
	case len(s.Destinations) == 0 || (s.Receive != nil && len(s.Receive) == 0):
		return "only sends"
	}
	return "away"
}

// siteTrouble sums up a site's trouble, as in "full, till stuck, 3 dead letters".
func siteTrouble(s api.Site) string {
	health := cmp.Or(s.Health, &api.Health{})
	var parts []string
	for _, kind := range s.Trouble {
		switch kind {
		case api.TroubleStuck:
			for _, stuck := range health.Stuck {
				parts = append(parts, stuck.Destination+" stuck")
			}
		case api.TroubleDead:
			// RemoteDead counts some of the dead letters that the site reports, and may be newer than the report.
			parts = append(parts, counted(s.Dead+max(s.RemoteDead, health.Dead), "dead letter"))
		case api.TroubleAwaited:
			parts = append(parts, "messages await it")
		case api.TroubleOld:
			parts = append(parts, "old version")
		default:
			parts = append(parts, kind)
		}
	}
	return strings.Join(parts, ", ")
}

// health prints a site's last report.
func (p page) health(s api.Site) {
	h := s.Health
	if h == nil {
		p.field("health", "not reported: a site reports once it has connected, from relay 0.3.0 on")
		return
	}
	p.field("reported", span(time.Since(h.At).Seconds())+" ago")
	p.field("storage", storageUsage(h.StorageBytes, h.MaxBytes, h.FreeBytes))
	if h.Full {
		p.field("full", "it refuses new messages")
	}
	for _, stuck := range h.Stuck {
		p.field("stuck", stuck.Destination+": "+stuck.Cause)
	}
	if h.Dead > 0 {
		p.field("dead letters", number(h.Dead))
	}
	if h.Remote == api.RemoteOff {
		p.field("admin.remote", "off, so --at cannot reach it")
	} else {
		p.field("admin.remote", h.Remote+": try 'relay status --at "+s.Name+"'")
	}
}

// siteHealth adds a headline if any site has reported trouble.
func (p page) siteHealth(h *api.SiteHealth) {
	if h == nil {
		return
	}
	var parts []string
	add := func(sites int, trouble string) {
		if sites > 0 {
			parts = append(parts, number(sites)+" "+trouble)
		}
	}
	add(h.Full, "full")
	add(h.Stuck, "stuck")
	add(h.Dead, "with dead letters")
	add(h.Old, "on an old version")
	if parts != nil {
		p.row("SITES IN TROUBLE: " + strings.Join(parts, ", ") + ". See 'relay sites'.")
	}
}
