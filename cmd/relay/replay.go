package main

import (
	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/admin"
)

func (a *app) replayCommand() *cobra.Command {
	return a.asChange(&cobra.Command{
		Use:   "replay --since TIME",
		Short: "Send delivered messages again",
		Long: `Send delivered messages again, as far back as storage.retain has kept them.
No dedupe on the way drops them. For dead letters, see 'relay dead replay'.`,
		Example: `  relay replay --since 30m --dry-run
  relay replay --since 2027-01-31T09:30:00Z --topic 'orders.*'`,
	}, &change{verb: "replay", done: "Replayed", noun: "message", call: (*admin.Client).Replay})
}
