package main

import (
	"context"

	"github.com/spf13/cobra"
)

func (a *app) reloadCommand() *cobra.Command {
	return a.asRemote(&cobra.Command{
		Use:   "reload",
		Short: "Make the daemon read its config again",
		Long: `Make the daemon read its config again, as SIGHUP does, and wait for the outcome.
A config that is refused leaves the old one running.`,
		Args: takes(0, 0),
	}, func(ctx context.Context, r remote, _ []string) error {
		return a.command(ctx, r, "Reloaded.", r.Reload)
	})
}
