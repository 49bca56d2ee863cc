package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/admin"
	"github.com/relay/relay/internal/api"
)

// filterFlags adds the flags that pick messages in any state.
func filterFlags(cmd *cobra.Command, filter *api.Filter) {
	f := cmd.Flags()
	f.Var((*nonEmpty)(&filter.ID), "id", "only the message with this `ID`")
	f.Var((*nonEmpty)(&filter.Ref), "ref", "only the record with this `REF`, among those that share an id")
	f.Var((*nonEmpty)(&filter.Topic), "topic", "only this `TOPIC`, in which * matches anything")
	f.Var((*nonEmpty)(&filter.Key), "key", "only this ordering `KEY`")
	f.Var((*nonEmpty)(&filter.Origin), "origin", "only from the origin of this `NAME`")
	f.Var((*nonEmpty)(&filter.Destination), "destination", "only for the destination of this `NAME`")
	f.Var((*nonEmpty)(&filter.Site), "site", "only for the site of this `NAME`")
	f.Var(
		(*moment)(&filter.Since),
		"since",
		"only those accepted from this `TIME` on: 90m, 7d, 2027-01-31, '2027-01-31 09:30' or RFC 3339",
	)
	f.Var((*moment)(&filter.Before), "before", "only those accepted before this `TIME`")
}

func stateFlag(cmd *cobra.Command, filter *api.Filter, states ...string) {
	choiceFlag(cmd, &filter.State, "state", "only in this `STATE`", states...)
}

func reasonFlag(cmd *cobra.Command, filter *api.Filter) {
	cmd.Flags().
		Var((*nonEmpty)(&filter.Error), "error", "only those whose last error is this `TEXT`, as --count shows it")
	cmd.Flags().
		Var((*nonEmpty)(&filter.Reply), "reply", "only dead letters whose webhook replied this `TEXT`, as --count shows it")
	choiceFlag(cmd, &filter.Reason, "reason", "only dead for this `REASON`", api.DeadReasons()...)
}

// A moment is a flag that holds a time, which may be given as how long ago.
type moment time.Time

func (*moment) String() string { return "" }
func (*moment) Type() string   { return "time" }

func (m *moment) Set(value string) error {
	t, err := admin.ParseTime(value, time.Now())
	*m = moment(t)
	return err
}

// A change is a command that does something to a selection of messages.
type change struct {
	selection  api.Selection
	verb, done string // "replay", "Replayed"
	noun       string
	call       func(*admin.Client, context.Context, api.Selection) (api.Result, error)
}

// asChange gives cmd the flags that select messages, and refuses a call that selects none.
func (a *app) asChange(cmd *cobra.Command, c *change) *cobra.Command {
	s := &c.selection
	filterFlags(cmd, &s.Filter)
	cmd.Flags().BoolVar(&s.All, "all", false, "take them all, with no filter")
	cmd.Flags().BoolVarP(&s.DryRun, "dry-run", "n", false, "only count them")
	cmd.Flags().Var((*nonEmpty)(&s.AsOf), "as-of", "take only what the dry run that gave this `TOKEN` counted")
	if cmd.Args == nil {
		cmd.Args = takes(0, 0)
	}
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !s.All && s.Filter == (api.Filter{}) {
			return usagef("say which to %s: give a filter, such as --id, --topic or --since, or else --all", c.verb)
		}
		return nil
	}
	return a.asRemote(cmd, func(ctx context.Context, r remote, _ []string) error {
		result, err := c.call(r.Client, ctx, *s)
		if err != nil {
			return err
		}
		err = a.report(r.json, result, c.describe(result))
		if result.Warning != "" {
			a.notef("warning: %s", result.Warning)
		}
		if result.AsOf != "" && result.Count > 0 && !r.json {
			a.notef("To %s only these, replace --dry-run with --as-of %s", c.verb, result.AsOf)
		}
		return err
	})
}

func (c *change) describe(result api.Result) string {
	what := counted(result.Count, c.noun)
	if result.DryRun {
		return fmt.Sprintf("Would %s %s. Nothing was changed.", c.verb, what)
	}
	return fmt.Sprintf("%s %s.", c.done, what)
}
