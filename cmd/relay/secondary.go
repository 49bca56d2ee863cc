package main

import "github.com/spf13/cobra"

func (a *app) secondaryCommand() *cobra.Command {
	return a.asDaemon(&cobra.Command{
		Use:   "secondary --sink URL",
		Short: "Take messages from primaries, drop repeats, and deliver to your application",
		Long: `Take messages from primaries, drop the repeats, and deliver the rest to your
application. With --to, pass them on to another relay instead.

A flag beats its RELAY_* variable, which beats the config file.
SIGHUP reloads the config. SIGTERM stops within five seconds.`,
		Example: `  relay secondary --sink https://app/hook
  relay secondary --sink file:///var/lib/app/inbox.ndjson
  relay secondary --sink 'redis://localhost:6379?stream=inbox' --redis redis://localhost:6379`,
	}, a.secondary)
}
