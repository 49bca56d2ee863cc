package main

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/api"
)

func (a *app) auditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "List who changed what, and when",
		Long: `List the admin requests that change something, and the reloads, newest first.
They are kept for storage.history. WHO is the name of the caller's token.`,
		Example: "  relay audit\n  relay audit --by night-shift --since 12h",
		Args:    takes(0, 0),
	}
	var q api.AuditQuery
	f := cmd.Flags()
	f.Var((*nonEmpty)(&q.By), "by", "only the changes by the caller of this `NAME`")
	f.Var((*moment)(&q.Since), "since", "only those from this `TIME` on: 90m, 7d, 2027-01-31 or RFC 3339")
	f.Var((*moment)(&q.Before), "before", "only those before this `TIME`")
	f.IntVar(&q.Limit, "limit", 100, "list at most `N`, up to 1000")
	f.StringVar(&q.After, "after", "", "go on from the `CURSOR` that the last page gave")
	return a.asRemote(cmd, func(ctx context.Context, r remote, _ []string) error {
		found, err := r.Audit(ctx, q)
		switch {
		case err != nil:
			return err
		case r.json:
			return a.printJSON(found)
		case len(found.Entries) == 0:
			a.notef("No changes match. The audit is kept for storage.history.")
			return nil
		}
		p := newPage(a.stdout)
		p.audit(found.Entries)
		if err := p.Flush(); err != nil {
			return err
		}
		if found.Next != "" {
			a.notef("For the next page, add --after %s", found.Next)
		}
		return nil
	})
}

func (p page) audit(entries []api.AuditEntry) {
	p.row("TIME", "WHO", "ACTION", "OUTCOME", "MESSAGES", "DETAILS")
	for _, e := range entries {
		count := "-"
		if e.Count != nil {
			count = number(*e.Count)
		}
		var details []string
		for _, key := range slices.Sorted(maps.Keys(e.Details)) {
			details = append(details, key+"="+e.Details[key])
		}
		p.row(clock(e.Time), e.By, e.Action, e.Outcome, count, strings.Join(details, " "))
	}
}

// changes prints what operators have done to a message, the latest first. site is empty unless the output is about
// several sites.
func (p page) changes(changes []api.Change, site string) {
	for _, c := range slices.Backward(changes) {
		text := clock(c.Time) + "  " + c.Action + " by " + c.By
		if site != "" {
			text += ", for " + site
		}
		p.field("changed", text)
	}
}
