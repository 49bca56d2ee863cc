package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/tidwall/gjson"

	"github.com/relay/relay/internal/api"
)

// incomplete begins the last line of an export that failed. It is not JSON, so that no reader of
// the saved file takes it for whole.
const incomplete = "the export is incomplete: "

// deadFields are what a line of an export adds to a batch line.
type deadFields struct {
	Node        string `json:"node,omitempty"`
	Destination string `json:"destination"`
	Reason      string `json:"reason"`
	Error       string `json:"error"`
	Attempts    int    `json:"attempts"`
	Replay      bool   `json:"replay"`             // or dedupe, which has seen its id, would drop it when it is sent again
	Conflict    bool   `json:"conflict,omitempty"` // it was replayed as a conflict before, and so keeps that Idempotency-Key
}

func (s server) search(w http.ResponseWriter, r *http.Request) error {
	q, err := readQuery(r)
	if err != nil {
		return err
	}
	page, err := s.page(r.Context(), q)
	if err != nil {
		return err
	}
	return replyPage(w, page, q.Details)
}

func (s server) message(w http.ResponseWriter, r *http.Request) error {
	q, err := readQuery(r)
	if err != nil {
		return err
	}
	q.ID = r.PathValue("id")
	q.Details = true
	if q.ID == "" {
		return invalid("the id is empty")
	}
	page, err := s.page(r.Context(), q)
	if err != nil {
		return err
	}
	if len(page.Messages) == 0 && q.After == "" {
		return fmt.Errorf(
			"%w: no message here has the id %.255q; delivered ones are kept for storage.retain, and a webhook's for storage.history",
			api.ErrNotFound,
			q.ID,
		)
	}
	return replyPage(w, page, true)
}

// payload answers with one record's payload, as a download that no browser takes for a page.
func (s server) payload(w http.ResponseWriter, r *http.Request) error {
	q := api.Query{Filter: api.Filter{Ref: r.URL.Query().Get("ref")}, Limit: 1, Details: true, Brief: true}
	if q.Ref == "" {
		return invalid("ref is missing: a search gives each message's")
	}
	page, err := s.page(r.Context(), q)
	if err != nil {
		return err
	}
	if len(page.Messages) == 0 || page.Messages[0].Envelope == nil {
		return fmt.Errorf(
			"%w: the payload of %.80q is not kept here; a delivered one stays for storage.retain",
			api.ErrNotFound,
			q.Ref,
		)
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", "attachment")
	_ = write(w, page.Messages[0].Envelope.Data) // nobody is left to tell
	return nil
}

// page returns the next page that has a message, or else the last.
func (s server) page(ctx context.Context, q api.Query) (api.Page, error) {
	for {
		page, err := s.backend.Search(ctx, q)
		if err != nil || len(page.Messages) > 0 || page.Next == "" {
			return page, err
		}
		q.After = page.Next
	}
}

func replyPage(w http.ResponseWriter, page api.Page, details bool) error {
	body := struct {
		Messages []json.RawMessage `json:"messages"`
		Next     string            `json:"next"`
	}{make([]json.RawMessage, 0, len(page.Messages)), page.Next}
	for _, m := range page.Messages {
		object, err := encodeMessage(m, details)
		if err != nil {
			return err
		}
		body.Messages = append(body.Messages, object)
	}
	return reply(w, body)
}

func encodeMessage(m api.Message, details bool) ([]byte, error) {
	if !details || m.Envelope == nil {
		return json.Marshal(m)
	}
	object, err := json.Marshal(struct {
		api.Message
		ContentType string `json:"content_type"` // a batch line leaves out the usual one
	}{m, m.Envelope.ContentType})
	if err != nil {
		return nil, err
	}
	return merge(object, m.Envelope.AppendJSON(nil)), nil
}

// merge adds to a JSON object those members of other that it lacks, byte for byte. Neither is empty.
func merge(object, other []byte) []byte {
	has := map[string]bool{}
	for name := range gjson.ParseBytes(object).ForEach {
		has[name.Str] = true
	}
	object = bytes.TrimSuffix(bytes.TrimSpace(object), []byte("}"))
	for name, value := range gjson.ParseBytes(other).ForEach {
		if !has[name.Str] {
			object = fmt.Appendf(object, ",%s:%s", name.Raw, value.Raw)
		}
	}
	return append(object, '}')
}

func (s server) export(w http.ResponseWriter, r *http.Request) error {
	q, err := readQuery(r)
	if err != nil {
		return err
	}
	q.State = api.Dead
	q.Details = true
	q.Limit = maxLimit
	lines, next, err := s.exportPage(r.Context(), q)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	for write(w, lines) == nil && next != "" {
		q.After = next
		lines, next, err = s.exportPage(r.Context(), q)
		if err != nil {
			// The 200 has gone, so mark the file as incomplete, and cut the transfer.
			_ = write(w, fmt.Appendf(nil, "%s%q\n", incomplete, err))
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		}
	}
	return nil
}

func (s server) exportPage(ctx context.Context, q api.Query) (lines []byte, next string, err error) {
	page, err := s.page(ctx, q)
	if err != nil {
		return nil, "", err
	}
	for _, m := range page.Messages {
		if m.Envelope == nil {
			return nil, "", fmt.Errorf("the payload of dead letter %q cannot be read", m.ID)
		}
		fields, err := json.Marshal(
			deadFields{m.Node, m.Destination, m.Reason, m.LastError, m.Attempts, true, m.Envelope.Conflict},
		)
		if err != nil {
			return nil, "", err
		}
		lines = append(append(lines, merge(m.Envelope.AppendJSON(nil), fields)...), '\n')
	}
	return lines, page.Next, nil
}
