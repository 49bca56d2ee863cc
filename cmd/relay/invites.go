package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/api"
)

func (a *app) invitesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "invites [NAME]",
		Short: "List the tokens and fleet invites, with no secret",
		Long: `List the tokens and fleet invites that are not revoked. Those that need
attention come first. LAST USED is when this secondary last admitted the token.`,
		Example: `  relay invites
  relay invites store-12`,
		Args: takes(0, 1),
	}
	return a.asSecondaryRemote(cmd, func(ctx context.Context, r remote, args []string) error {
		var all api.Invites
		err := promptly(ctx, func(ctx context.Context) (err error) {
			all.Invites, err = r.Invites(ctx)
			return err
		})
		if len(args) == 1 {
			all.Invites = slices.DeleteFunc(all.Invites, func(t api.Token) bool { return t.Name != args[0] })
		}
		switch {
		case err != nil:
			return err
		case len(args) == 1 && len(all.Invites) == 0:
			return fmt.Errorf("%q has no token; 'relay invites' lists them all", args[0])
		case r.json:
			return a.printJSON(all)
		case len(all.Invites) == 0:
			a.notef("There are no invites. 'relay invite NAME' makes one.")
			return nil
		}
		p := newPage(a.stdout)
		p.row("NAME", "ID", "KIND", "STATE", "CREATED", "LAST USED", "MAY SEND")
		for _, t := range all.Invites {
			p.row(
				t.Name,
				t.ID,
				t.Kind,
				tokenState(t),
				agoOr(t.Created, "unknown"),
				agoOr(t.LastUsed, "never"),
				maySend(t),
			)
		}
		return p.Flush()
	})
}

func agoOr(at *time.Time, otherwise string) string {
	if at == nil {
		return otherwise
	}
	return span(max(time.Since(*at).Seconds(), 0)) + " ago"
}

func tokenState(t api.Token) string {
	state := strings.ReplaceAll(t.State, "_", " ")
	if t.State == api.TokenValid && t.Expires != nil {
		state += " for " + span(max(time.Until(*t.Expires).Seconds(), 0))
	}
	switch {
	case t.Uses > 0:
		state += fmt.Sprintf(", %d of %d used", t.Used, t.Uses)
	case t.Kind == api.TokenFleet:
		state += fmt.Sprintf(", %d used", t.Used)
	}
	return state
}

func maySend(t api.Token) string {
	topics := cmp.Or(strings.Join(t.Topics, ","), "*")
	if t.Inbound {
		return topics + " and inbound webhooks"
	}
	return topics
}

// refusedTokens adds the line of status that counts the requests that were refused for their invite or token.
func (p page) refusedTokens(r api.Refusals) {
	if r.Count == 0 {
		return
	}
	var reasons []string
	for _, reason := range slices.Sorted(maps.Keys(r.Reasons)) {
		reasons = append(reasons, number(r.Reasons[reason])+" "+strings.ReplaceAll(reason, "_", " "))
	}
	p.row(counted(r.Count, "refusal") + " of an invite or a token: " + strings.Join(reasons, ", "))
}
