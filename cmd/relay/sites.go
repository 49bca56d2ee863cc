package main

import (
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
		Short: "List the sites, with what waits at each and for it",
		Long: `List the relays that this secondary has invited. BACKLOG waits at the site,
and PENDING waits here for it. With a NAME, say why its messages wait.`,
		Example: `  relay sites
  relay sites store-12
  relay sites --json | jq -r '.sites[] | select(.connected | not) | .name'`,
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
		}
		return p.Flush()
	})
}

func (p page) sites(sites []api.Site) {
	p.row("SITE", "STATE", "LAST HEARD", "BACKLOG", "PENDING", "FORWARDED", "DELIVERED", "DEAD")
	for _, s := range sites {
		heard := "never"
		if s.LastHeard != nil {
			heard = span(time.Since(*s.LastHeard).Seconds()) + " ago"
		}
		p.row(s.Name, siteState(s), heard,
			number(s.Backlog), number(s.Pending), number(s.Forwarded), number(s.Delivered), number(s.Dead+s.RemoteDead))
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
