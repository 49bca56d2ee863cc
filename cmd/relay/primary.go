package main

import "github.com/spf13/cobra"

func (a *app) primaryCommand() *cobra.Command {
	return a.asDaemon(&cobra.Command{
		Use:   "primary --to URL",
		Short: "Take messages from your programs, and forward them when the link allows",
		Long: `Take messages from your programs, sync them to disk, and forward them to a
secondary when the link allows. With --sink, deliver them directly, as an outbox.

A flag beats its RELAY_* variable, which beats the config file.
SIGHUP reloads the config. SIGTERM stops within five seconds.`,
		Example: `  relay primary --to http://127.0.0.1:7080
  relay primary --to 'https://TOKEN@hq:7080#sha256=PIN' --name store-12
  relay primary --config /etc/relay/primary.yaml`,
	}, a.primary)
}
