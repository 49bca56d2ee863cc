package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/api"
)

func (a *app) messagesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "messages [ID]",
		Short: "Find messages, or show one with its attempts and payload",
		Example: `  relay messages --state retrying
  relay messages --key order-1042 --since 3d
  relay messages 0194f0a2-7c1e-7b3a-9d41-5e8f2c6a1b90`,
		Args: takes(0, 1),
	}
	var q query
	queryFlags(cmd, &q)
	payload := cmd.Flags().Bool("payload", false, "write only the payload of the one match, byte for byte")
	stateFlag(cmd, &q.search.Filter, api.States()...)
	return a.asRemote(cmd, func(ctx context.Context, r remote, args []string) error {
		if len(args) == 1 && (*payload || q.count) {
			q.search.ID = args[0]
			args = nil
		}
		if *payload {
			return a.writePayload(ctx, r, q.search.Filter)
		}
		if len(args) == 1 {
			if cmd.Flags().Changed("limit") || q.search.After != "" {
				return usagef("an ID shows all its matches: for pages, use --id in its place")
			}
			return a.showMessage(ctx, r, args[0], q.search.Filter)
		}
		return a.listMessages(ctx, r, q, "No messages match.")
	})
}

// A query is a search for messages, as the command-line flags describe it.
type query struct {
	search api.Query
	count  bool // if set, print how many messages match, and do not list them
}

func queryFlags(cmd *cobra.Command, q *query) {
	filterFlags(cmd, &q.search.Filter)
	reasonFlag(cmd, &q.search.Filter)
	const countUsage = "count them by state, reason, error, reply, topic, destination, site and origin"
	cmd.Flags().BoolVar(&q.count, "count", false, countUsage)
	cmd.Flags().IntVar(&q.search.Limit, "limit", 100, "list at most `N`, up to 1000")
	cmd.Flags().StringVar(&q.search.After, "after", "", "go on from the `CURSOR` that the last page gave")
}

// listMessages prints one page of the messages that match q, or only their counts if q.count is set. The argument
// "none" is the text to print if no message matches.
func (a *app) listMessages(ctx context.Context, r remote, q query, none string) error {
	if q.count {
		return a.countMessages(ctx, r, q.search.Filter)
	}
	found, err := r.Search(ctx, q.search)
	switch {
	case err != nil:
		return err
	case r.json:
		return a.printJSON(found)
	case len(found.Messages) == 0:
		a.notef("%s", none)
		return nil
	}
	p := newPage(a.stdout)
	p.messages(found.Messages)
	if err := p.Flush(); err != nil {
		return err
	}
	if found.Next != "" {
		a.notef("For the next page, add --after %s", found.Next)
	}
	return nil
}

// messages prints a table of messages. If two rows have the same id and destination, the table gets a REF column, whose
// values tell the rows apart.
func (p page) messages(messages []api.Message) {
	names := map[[2]string]bool{}
	for _, m := range messages {
		names[[2]string{m.ID, destinationOf(m)}] = true
	}
	row := func(ref string, cells ...string) {
		if len(names) < len(messages) {
			cells = slices.Insert(cells, 1, ref)
		}
		p.row(cells...)
	}
	row("REF", "ID", "TOPIC", "ORIGIN", "ACCEPTED", "DESTINATION", "STATE", "ATTEMPTS", "ERROR")
	for _, m := range messages {
		lastError := fmt.Sprintf("%.80s", m.LastError)
		row(m.Ref, m.ID, m.Topic, m.Origin, clock(m.Time), destinationOf(m), stateOf(m), number(m.Attempts), lastError)
	}
}

func destinationOf(m api.Message) string {
	if m.Site != "" {
		return m.Destination + ": " + m.Site
	}
	return cmp.Or(m.Destination, "-")
}

func stateOf(m api.Message) string {
	if far := m.Remote; far != nil {
		return m.State + ", and at the far end " + stateOf(api.Message{State: far.State, Reason: far.Reason})
	}
	if n := len(m.Changes); n > 0 && m.State == api.Discarded {
		return m.State + " by " + m.Changes[n-1].By + " at " + clock(m.Changes[n-1].Time)
	}
	if m.Reason == "" {
		return m.State
	}
	return m.State + " (" + m.Reason + ")"
}
