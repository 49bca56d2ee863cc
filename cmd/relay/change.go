package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/admin"
	"github.com/relay/relay/internal/api"
)

// A change describes a command that acts on the messages that its flags select, such as "relay replay" or "relay
// discard".
type change struct {
	selection  api.Selection
	verb, done string // the action in the command's output, such as "replay" and "Replayed"
	noun       string // what the command acts on, such as "dead letter"
	call       func(*admin.Client, context.Context, api.Selection) (api.Result, error)
}

// asChange gives cmd the flags that select messages, and makes cmd apply c to the selected messages. The command fails
// if the user gives neither a filter nor --all.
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
