package main

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/api"
)

func (a *app) inviteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "invite NAME",
		Short: "Print the one URL that a new primary, or a whole fleet, needs",
		Long: `Print the one URL that a new primary needs. It holds a token that may send only
as NAME and, if this secondary made its own certificate, that certificate's pin.
From the first invite on, the secondary takes nothing without a token.

A NAME with a * makes a fleet invite. Each site whose name fits uses it once,
to enrol a token of its own. --topics and --inbound hold for all of a name's
tokens, until another invite changes them.`,
		Example: `  relay invite store-12 --url https://hq.example.com:7080
  relay invite 'store-*' --uses 200 --expires 30d --topics 'sales.*'
  relay invite store-12 --rejoin`,
		Args: takes(1, 1),
	}
	var request api.InviteRequest
	flags := cmd.Flags()
	flags.StringVar(&request.URL, "url", "",
		"the `URL` at which the primary reaches this node (default: from its host name)")
	uses := flags.Int("uses", 0, "how many sites a fleet invite may enrol (default: any number)")
	flags.Var((*nonEmpty)(&request.Expires), "expires",
		"the `duration` for which sites may enrol (default: 7d, or 1d with --rejoin)")
	flags.BoolVar(
		&request.Rejoin,
		"rejoin",
		false,
		"end the name's tokens, keep its queue, and let a new machine enrol",
	)
	flags.StringSliceVar(&request.Topics, "topics", nil, "the `patterns` of the topics that the name may send")
	inbound := flags.Bool("inbound", false, "let the name pass on inbound webhooks, although it is in a fleet")

	return a.asSecondaryRemote(cmd, func(ctx context.Context, r remote, args []string) error {
		request.Name = args[0]
		if flags.Changed("uses") {
			request.Uses = uses
		}
		if flags.Changed("inbound") {
			request.Inbound = inbound
		}
		if flags.Changed("topics") && len(request.Topics) == 0 {
			return usagef("--topics is empty; '*' allows every topic")
		}
		return promptly(ctx, func(ctx context.Context) error {
			invite, err := r.Invite(ctx, request)
			if err != nil {
				return err
			}
			if !r.json {
				defer a.notef("This URL is a secret, and is not shown again. %s", inviteAdvice(invite, request.Rejoin))
			}
			return a.report(r.json, invite, invite.URL)
		})
	})
}

// inviteAdvice says how to use a new invite.
func inviteAdvice(invite api.Invite, rejoin bool) string {
	if invite.Expires == nil {
		return "On " + invite.Name + ", run: relay primary --to 'URL'"
	}
	until := invite.Expires.Format(time.RFC3339)
	if rejoin {
		return "Until " + until + ", one new machine may enrol as " + invite.Name + ", with it or with a fleet invite."
	}
	return "Until " + until + ", each site whose name fits " + invite.Name + " may enrol with it as its 'to'."
}

func (a *app) revokeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke NAME",
		Short: "End a primary's tokens; it keeps its backlog",
		Long: `End all of a name's tokens, or with --id one of them. A pattern ends the fleet
invites that have that pattern, and not the tokens that they have enrolled.`,
		Example: `  relay revoke store-12
  relay revoke store-12 --id 3f9a1c0b7e42
  relay revoke 'store-*'`,
		Args: takes(1, 1),
	}
	var id string
	cmd.Flags().Var((*nonEmpty)(&id), "id", "end only the token with this `ID`, from 'relay invites'")
	return a.asSecondaryRemote(cmd, func(ctx context.Context, r remote, args []string) error {
		done := "Revoked " + args[0] + "."
		switch {
		case id != "":
			done = "Revoked the token " + id + " of " + args[0] + "."
		case strings.Contains(args[0], "*"):
			done = "Revoked the fleet invite " + args[0] + ". The sites that it enrolled keep their tokens."
		}
		return a.command(ctx, r, done, func(ctx context.Context) error { return r.Revoke(ctx, args[0], id) })
	})
}
