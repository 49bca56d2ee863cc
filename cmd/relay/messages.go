package main

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/tidwall/gjson"

	"github.com/relay/relay/internal/admin"
	"github.com/relay/relay/internal/api"
)

// shownBytes is as much of a payload as a person is shown.
const shownBytes = 4 << 10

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
	stateFlag(cmd, &q.Filter, api.States()...)
	return a.asRemote(cmd, func(ctx context.Context, r remote, args []string) error {
		if len(args) == 1 && (*payload || q.count) {
			q.ID = args[0]
			args = nil
		}
		if *payload {
			return a.writePayload(ctx, r, q.Filter)
		}
		if len(args) == 1 {
			if cmd.Flags().Changed("limit") || q.After != "" {
				return usagef("an ID shows all its matches: for pages, use --id in its place")
			}
			return a.showMessage(ctx, r, args[0], q.Filter)
		}
		return a.listMessages(ctx, r, q, "No messages match.")
	})
}

// A query is a search, as flags give it.
type query struct {
	api.Query
	count bool
}

func queryFlags(cmd *cobra.Command, q *query) {
	filterFlags(cmd, &q.Filter)
	reasonFlag(cmd, &q.Filter)
	cmd.Flags().
		BoolVar(&q.count, "count", false, "count them by state, reason, error, reply, topic, destination, site and origin")
	cmd.Flags().IntVar(&q.Limit, "limit", 100, "list at most `N`, up to 1000")
	cmd.Flags().StringVar(&q.After, "after", "", "go on from the `CURSOR` that the last page gave")
}

func (a *app) listMessages(ctx context.Context, r remote, q query, none string) error {
	if q.count {
		return a.countMessages(ctx, r, q.Filter)
	}
	found, err := r.Search(ctx, q.Query)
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

// messages adds the column REF only where an id alone cannot pick one of them.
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
		row(
			m.Ref,
			m.ID,
			m.Topic,
			m.Origin,
			clock(m.Time),
			destinationOf(m),
			stateOf(m),
			number(m.Attempts),
			fmt.Sprintf("%.80s", m.LastError),
		)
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
	if m.Reason == "" {
		return m.State
	}
	return m.State + " (" + m.Reason + ")"
}

func (a *app) showMessage(ctx context.Context, r remote, id string, filter api.Filter) error {
	matches, err := r.Message(ctx, id, filter)
	if err != nil {
		return err
	}
	if r.json {
		objects := make([]json.RawMessage, len(matches))
		for i, m := range matches {
			objects[i] = m.JSON
		}
		return a.printJSON(map[string]any{"messages": objects, "next": ""})
	}
	p := newPage(a.stdout)
	for i, same := range byRecord(matches) {
		if i > 0 {
			p.row()
		}
		if len(same) > 1 {
			p.broadcast(same)
		} else {
			p.match(same[0])
		}
	}
	return p.Flush()
}

func (p page) match(m admin.Match) {
	p.row(m.ID + ": " + stateOf(m.Message))
	p.field("ref", m.Ref)
	p.field("site", m.Site)
	p.content(m)
}

// content shows all of a match but its state and where it has that.
func (p page) content(m admin.Match) {
	p.field("topic", m.Topic)
	p.field("origin", m.Origin)
	p.field("key", m.Key)
	p.field("accepted", clock(m.Time))
	p.field("destination", m.Destination)
	for _, option := range []string{"to", "delay", "expires_in", "method", "path", "query", "traceparent", "meta", "ce"} {
		p.field(strings.ReplaceAll(option, "_", " "), gjson.GetBytes(m.JSON, option).String())
	}
	attempts := number(m.Attempts)
	if shown := len(m.History); shown > 0 && shown < m.Attempts {
		attempts += ", of which the latest " + number(shown)
	}
	if m.Site == "" {
		p.field("attempts", attempts)
	}
	for _, try := range slices.Backward(m.History) {
		p.row("", clock(try.Time)+"  "+outcomeOf(try))
	}
	p.field("last error", m.LastError)
	if m.NextAttemptAt != nil {
		p.field("next attempt", clock(*m.NextAttemptAt))
	}
	p.field("content type", m.ContentType)
	p.field("size", size(m.Bytes))
	label := "payload"
	payload := gjson.ParseBytes(m.Data).String()
	if m.DataBase64 != nil {
		label = "in base64"
		payload = base64.StdEncoding.EncodeToString(m.DataBase64)
	}
	if m.PayloadDropped {
		payload = "(no longer kept: see storage.retain)"
	}
	if len(payload) > shownBytes {
		payload = strings.ToValidUTF8(payload[:shownBytes], "") + "… (--payload gives all of it)"
	}
	p.field(label, payload)
}

func outcomeOf(try api.Attempt) string {
	if try.Status == 0 {
		return try.Error
	}
	return strings.TrimSpace(strconv.Itoa(try.Status) + " " + try.Reply)
}

// writePayload writes the payload of the one record that a filter picks, byte for byte.
func (a *app) writePayload(ctx context.Context, r remote, filter api.Filter) error {
	if filter.ID == "" && filter.Ref == "" {
		return usagef("--payload needs an ID, or --ref")
	}
	found, err := r.Search(ctx, api.Query{Filter: filter, Limit: 2})
	switch {
	case err != nil:
		return err
	case len(found.Messages) != 1:
		return errors.New("--payload needs exactly one match: 'relay messages ID' gives each one's ref, for --ref")
	}
	payload, err := r.Payload(ctx, found.Messages[0].Ref)
	if err == nil && isTerminal(a.stdout) {
		payload = []byte(escape(string(payload)) + "\n")
	}
	if err == nil {
		_, err = a.stdout.Write(payload)
	}
	return err
}
