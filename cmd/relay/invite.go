package main

import (
	"context"

	"github.com/spf13/cobra"
)

func (a *app) inviteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "invite NAME",
		Short: "Print the one URL that a new primary needs",
		Long: `Print the one URL that a new primary needs. It holds a token that may send only
as NAME and, if this secondary made its own certificate, that certificate's pin.
From the first invite on, the secondary takes nothing without a token.`,
		Example: "  relay invite store-12 --url https://hq.example.com:7080",
		Args:    takes(1, 1),
	}
	const urlUsage = "the `URL` at which the primary reaches this node (default: from its host name)"
	url := cmd.Flags().String("url", "", urlUsage)
	return a.asSecondaryRemote(cmd, func(ctx context.Context, r remote, args []string) error {
		return promptly(ctx, func(ctx context.Context) error {
			invite, err := r.Invite(ctx, args[0], *url)
			if err != nil {
				return err
			}
			if !r.json {
				const advice = "This URL is a secret, and is not shown again. On %s, run: relay primary --to 'URL'"
				defer a.notef(advice, invite.Name)
			}
			return a.report(r.json, invite, invite.URL)
		})
	})
}

func (a *app) revokeCommand() *cobra.Command {
	return a.asSecondaryRemote(&cobra.Command{
		Use:     "revoke NAME",
		Short:   "End a primary's invite; it keeps its backlog",
		Example: "  relay revoke store-12",
		Args:    takes(1, 1),
	}, func(ctx context.Context, r remote, args []string) error {
		revoke := func(ctx context.Context) error { return r.Revoke(ctx, args[0]) }
		return a.command(ctx, r, "Revoked "+args[0]+".", revoke)
	})
}
