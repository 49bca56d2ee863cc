package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/api"
)

func (a *app) retryCommand() *cobra.Command {
	now := &cobra.Command{
		Use:   "now [DESTINATION]",
		Short: "Try at once wherever a timer runs or messages are held",
		Args:  takes(0, 1),
	}
	return parent("retry", "Switch retries on or off, or try at once",
		a.retrySwitch(true, "on", "Retry after failures, until a restart or a reload",
			"Retry is on, until a restart or a reload."),
		a.retrySwitch(false, "off", "Hold messages after a failure, until a restart or a reload",
			"Retry is off, until a restart or a reload. After a failure messages are held, and none is dropped."),
		a.asRemote(now, func(ctx context.Context, r remote, args []string) error {
			return a.command(ctx, r, "Trying now. 'relay status' shows how it went.", func(ctx context.Context) error {
				if len(args) == 1 {
					return r.RetryNowAt(ctx, args[0])
				}
				return r.RetryNow(ctx)
			})
		}))
}

func (a *app) retrySwitch(enabled bool, name, short, did string) *cobra.Command {
	cmd := &cobra.Command{Use: name + " [DESTINATION]", Short: short, Args: takes(0, 1)}
	return a.asRemote(cmd, func(ctx context.Context, r remote, args []string) error {
		err := promptly(ctx, func(ctx context.Context) error {
			if len(args) == 1 {
				return r.SetRetryAt(ctx, args[0], enabled)
			}
			return r.SetRetry(ctx, enabled)
		})
		if err != nil {
			return err
		}
		return a.report(r.json, api.Retry{Enabled: enabled}, did)
	})
}
