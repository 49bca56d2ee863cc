package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
)

func (a *app) pauseCommand() *cobra.Command {
	return a.asPauseSwitch(&cobra.Command{
		Use:     "pause [DESTINATION]",
		Short:   "Stop sending to a destination, or to all, and keep accepting",
		Example: "  relay pause\n  relay pause telemetry",
	}, true, "Paused %s. Messages are accepted and kept until 'relay resume'.")
}

func (a *app) resumeCommand() *cobra.Command {
	return a.asPauseSwitch(&cobra.Command{
		Use:     "resume [DESTINATION]",
		Short:   "End a pause",
		Example: "  relay resume\n  relay resume telemetry",
	}, false, "Resumed %s.")
}

func (a *app) asPauseSwitch(cmd *cobra.Command, paused bool, didFormat string) *cobra.Command {
	cmd.Args = takes(0, 1)
	return a.asRemote(cmd, func(ctx context.Context, r remote, args []string) error {
		destination := ""
		shown := "every destination"
		if len(args) == 1 {
			destination = args[0]
			shown = args[0]
		}
		return a.command(ctx, r, fmt.Sprintf(didFormat, shown), func(ctx context.Context) error {
			return r.SetPaused(ctx, destination, paused)
		})
	})
}
