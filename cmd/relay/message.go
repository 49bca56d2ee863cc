package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/relay/relay/internal/admin"
	"github.com/relay/relay/internal/api"
)

// shownBytes is the largest number of payload bytes that "relay messages ID" prints.
const shownBytes = 4 << 10

// showMessage prints every message that has the given id and matches the filter, with its attempts and payload.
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
	p.changes(m.Changes, "")
	p.content(m)
}

// content prints a message's fields, delivery attempts and payload. It leaves out the message's state, ref and site,
// which the caller prints if they are needed.
func (p page) content(m admin.Match) {
	p.field("topic", m.Topic)
	p.field("origin", m.Origin)
	p.field("key", m.Key)
	p.field("accepted", clock(m.Time))
	p.field("destination", m.Destination)
	options := []string{"to", "delay", "expires_in", "method", "path", "query", "traceparent", "meta", "ce"}
	for _, option := range options {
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
	if wasDiscarded(m.Message) {
		payload = "(discarded)"
	} else if m.PayloadDropped {
		payload = "(no longer kept: see storage.retain)"
	}
	if len(payload) > shownBytes {
		payload = strings.ToValidUTF8(payload[:shownBytes], "") + "… (--payload gives all of it)"
	}
	p.field(label, payload)
}

// wasDiscarded reports whether only the history is left of a message, because an operator has discarded it.
func wasDiscarded(m api.Message) bool { return m.State == api.Discarded && m.PayloadDropped }

func outcomeOf(try api.Attempt) string {
	if try.Status == 0 {
		return try.Error
	}
	return strings.TrimSpace(strconv.Itoa(try.Status) + " " + try.Reply)
}

// writePayload writes one message's payload to stdout. The bytes are unchanged, unless stdout is a terminal. The filter
// must match exactly one record.
func (a *app) writePayload(ctx context.Context, r remote, filter api.Filter) error {
	if filter.ID == "" && filter.Ref == "" {
		return usagef("--payload needs an ID, or --ref")
	}
	found, err := r.Search(ctx, api.Query{Filter: filter, Limit: 1000, Brief: true})
	found.Messages = slices.DeleteFunc(found.Messages, wasDiscarded)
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
