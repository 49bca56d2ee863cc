package main

import (
	"bufio"
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/admin"
	"github.com/relay/relay/internal/api"
)

func (a *app) deadCommand() *cobra.Command {
	return parent("dead", "List, replay, export or discard dead letters",
		a.deadListCommand(), a.deadAddCommand(), a.deadReplayCommand(), a.deadExportCommand(), a.deadDiscardCommand())
}

func (a *app) deadListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List dead letters, with their reasons",
		Example: "  relay dead list --count\n  relay dead list --reason refused --since 1d",
		Args:    takes(0, 0),
	}
	q := query{search: api.Query{Filter: api.Filter{State: api.Dead}}}
	queryFlags(cmd, &q)
	return a.asRemote(cmd, func(ctx context.Context, r remote, _ []string) error {
		return a.listMessages(ctx, r, q, "No dead letters match.")
	})
}

func (a *app) deadAddCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add",
		Short: "Make dead letters of undelivered messages, to take them out of the queue",
		Example: `  relay dead add --id order-1042
  relay dead add --topic 'reports.*' --before 2d --dry-run`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 || cmd.Flags().Changed("file") {
				return usagef("this takes no file: it picks messages that the daemon already has, as with --id\n" +
					"to send what 'relay dead export' wrote, use 'relay send --batch --file FILE'")
			}
			return nil
		},
	}
	cmd.Flags().StringP("file", "f", "", "refused, with advice")
	_ = cmd.Flags().MarkHidden("file")
	c := &change{verb: "dead-letter", done: "Made dead letters of", noun: "message", call: (*admin.Client).AddDead}
	stateFlag(cmd, &c.selection.Filter, api.Pending, api.Retrying, api.Delayed)
	return a.asChange(cmd, c)
}

func (a *app) deadReplayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replay",
		Short: "Send dead letters again",
		Example: `  relay dead replay --id order-1042
  relay dead replay --all`,
	}
	c := &change{verb: "replay", done: "Replayed", noun: "dead letter", call: (*admin.Client).ReplayDead}
	reasonFlag(cmd, &c.selection.Filter)
	return a.asChange(cmd, c)
}

func (a *app) deadDiscardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "discard",
		Short:   "Drop dead letters permanently",
		Example: "  relay dead discard --reason expired --before 30d --dry-run",
	}
	c := &change{verb: "discard", done: "Discarded", noun: "dead letter", call: (*admin.Client).DiscardDead}
	reasonFlag(cmd, &c.selection.Filter)
	return a.asChange(cmd, c)
}

func (a *app) deadExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Write dead letters to stdout, as lines that can be sent again",
		Example: `  relay dead export --reason refused > refused.ndjson
  relay send --batch --file refused.ndjson`,
		Args: takes(0, 0),
	}
	var filter api.Filter
	filterFlags(cmd, &filter)
	reasonFlag(cmd, &filter)
	return a.asRemote(cmd, func(ctx context.Context, r remote, _ []string) error {
		out := bufio.NewWriterSize(a.stdout, 64<<10)
		var lines io.Writer = out
		if isTerminal(a.stdout) {
			lines = jsonEscaper{out}
		}
		n, err := r.ExportDead(ctx, filter, lines)
		if err := errors.Join(err, out.Flush()); err != nil {
			return err
		}
		a.notef("Exported %s.", counted(n, "dead letter"))
		return nil
	})
}
