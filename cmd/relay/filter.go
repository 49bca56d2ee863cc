package main

import (
	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/api"
)

// filterFlags gives cmd the flags that select messages, such as --id, --topic and --since. The flags for a message's
// state and for a dead letter's reason are added separately.
func filterFlags(cmd *cobra.Command, filter *api.Filter) {
	f := cmd.Flags()
	f.Var((*nonEmpty)(&filter.ID), "id", "only the message with this `ID`")
	f.Var((*nonEmpty)(&filter.Ref), "ref", "only the record with this `REF`, among those that share an id")
	f.Var((*nonEmpty)(&filter.Topic), "topic", "only this `TOPIC`, in which * matches anything")
	f.Var((*nonEmpty)(&filter.Key), "key", "only this ordering `KEY`")
	f.Var((*nonEmpty)(&filter.Origin), "origin", "only from the origin of this `NAME`")
	f.Var((*nonEmpty)(&filter.Destination), "destination", "only for the destination of this `NAME`")
	f.Var((*nonEmpty)(&filter.Site), "site", "only for the site of this `NAME`")
	const sinceUsage = "only those accepted from this `TIME` on: 90m, 7d, 2027-01-31, '2027-01-31 09:30' or RFC 3339"
	f.Var((*moment)(&filter.Since), "since", sinceUsage)
	f.Var((*moment)(&filter.Before), "before", "only those accepted before this `TIME`")
}

func stateFlag(cmd *cobra.Command, filter *api.Filter, states ...string) {
	choiceFlag(cmd, &filter.State, "state", "only in this `STATE`", states...)
}

func reasonFlag(cmd *cobra.Command, filter *api.Filter) {
	const (
		errorUsage = "only those whose last error is this `TEXT`, as --count shows it"
		replyUsage = "only dead letters whose webhook replied this `TEXT`, as --count shows it"
	)
	cmd.Flags().Var((*nonEmpty)(&filter.Error), "error", errorUsage)
	cmd.Flags().Var((*nonEmpty)(&filter.Reply), "reply", replyUsage)
	choiceFlag(cmd, &filter.Reason, "reason", "only dead for this `REASON`", api.DeadReasons()...)
}
