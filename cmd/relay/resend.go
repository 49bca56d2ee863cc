package main

import (
	"context"

	"github.com/spf13/cobra"
)

func (a *app) resendCommand() *cobra.Command {
	return a.asRemote(&cobra.Command{
		Use:   "resend [DESTINATION]",
		Short: "Send forwarded messages again that have no receipt yet",
		Long: `Send forwarded messages again that have no receipt yet. Relay does this by itself
when a receiver has lost them, or has been silent for resend_after while another
answers. Run it when you know sooner that a receiver will not return.`,
		Example: "  relay resend\n  relay resend head-office",
		Args:    takes(0, 1),
	}, func(ctx context.Context, r remote, args []string) error {
		destination := ""
		if len(args) == 1 {
			destination = args[0]
		}
		return promptly(ctx, func(ctx context.Context) error {
			result, err := r.Resend(ctx, destination)
			if err != nil {
				return err
			}
			return a.report(r.json, result, "Sending "+counted(result.Count, "message")+" again.")
		})
	})
}
