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
		const kept = "delivered ones are kept for storage.retain; discarded ones and a webhook's, for storage.history"
		return fmt.Errorf("%w: no message here has the id %.255q; %s", api.ErrNotFound, q.ID, kept)
	}
	return replyPage(w, page, true)
}

// payload answers GET /v1/payload with one record's payload. The payload is sent as a download, so that a browser never
// shows it as a web page.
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
		const kept = "a delivered one stays for storage.retain"
		return fmt.Errorf("%w: the payload of %.80q is not kept here; %s", api.ErrNotFound, q.Ref, kept)
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", "attachment")
	// A failed write means that the client has gone, so there is nobody to report it to.
	_ = write(w, page.Messages[0].Envelope.Data)
	return nil
}

// page returns the next page of search results that is not empty. The backend may return empty pages in the middle of a
// search, and this method skips them. So an empty result means that the search has ended.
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
		// The message's own JSON, in the format of /v1/batch, omits the content type if it is the default. This field
		// makes the reply always include the content type.
		ContentType string `json:"content_type"`
	}{m, m.Envelope.ContentType})
	if err != nil {
		return nil, err
	}
	return merge(object, m.Envelope.AppendJSON(nil)), nil
}

// merge combines two JSON objects. The result has all members of the first object, and then each member of the second
// object whose name the first object lacks. Members are copied byte for byte. Both objects must have at least one
// member.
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
