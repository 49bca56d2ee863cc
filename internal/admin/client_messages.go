package admin

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"github.com/relay/relay/internal/api"
)

// Counts counts the messages that match the filter f. The node reads every match, so the call can take a long time.
func (c *Client) Counts(ctx context.Context, f api.Filter) (api.Counts, error) {
	return call[api.Counts](ctx, c, http.MethodGet, "/v1/counts?"+encodeFilter(f).Encode(), nil)
}

// Payload returns the payload of one record. ref identifies the record, and comes from the Ref field of a search
// result.
func (c *Client) Payload(ctx context.Context, ref string) ([]byte, error) {
	resp, err := c.send(ctx, http.MethodGet, "/v1/payload?"+encodeFilter(api.Filter{Ref: ref}).Encode(), nil)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return io.ReadAll(resp.Body)
}

// Search returns one page of the messages that match q. If q.Limit is zero, the page has the default size. Search
// ignores q.Details: use [Client.Message] to get a message's payload and delivery attempts.
func (c *Client) Search(ctx context.Context, q api.Query) (api.Page, error) {
	query := encodeFilter(q.Filter)
	if q.Limit != 0 {
		query.Set("limit", strconv.Itoa(q.Limit))
	}
	if q.After != "" {
		query.Set("after", q.After)
	}
	return call[api.Page](ctx, c, http.MethodGet, "/v1/messages?"+query.Encode(), nil)
}

// A Match is one result of [Client.Message]: a message, with its delivery attempts and its payload.
type Match struct {
	api.Message
	ContentType string `json:"content_type"`
	// Data is the payload, if the payload is text. A JSON payload appears as it was sent, and other text as a JSON
	// string.
	Data       json.RawMessage `json:"data"`
	DataBase64 []byte          `json:"data_base64"` // the payload, if it is not text
	// JSON is the whole object as the node sent it, including the optional fields that Match does not have.
	JSON json.RawMessage `json:"-"`
}

// Head office limits each answer of a site, but a site could announce further pages for ever. So Message reads at most
// this much from a site.
const (
	maxSitePages = 100
	maxSiteBytes = 64 << 20
)

// Message returns every message that has the given id and matches the filter f. It ignores f.ID. It returns an error if
// there is no such message.
func (c *Client) Message(ctx context.Context, id string, f api.Filter) ([]Match, error) {
	type page struct {
		Messages []json.RawMessage `json:"messages"`
		Next     string            `json:"next"`
	}
	f.ID = ""
	var matches []Match
	query := encodeFilter(f)
	size := 0
	for pages := 0; ; pages++ {
		if c.site != "" && (pages == maxSitePages || size > maxSiteBytes) {
			return nil, fmt.Errorf("site %q has too many matches for that id: choose one with a filter", c.site)
		}
		p, err := call[page](ctx, c, http.MethodGet, "/v1/messages/"+segment(id)+"?"+query.Encode(), nil)
		if err != nil {
			return nil, err
		}
		for _, object := range p.Messages {
			m := Match{JSON: object}
			if err := json.Unmarshal(object, &m); err != nil {
				return nil, fmt.Errorf("reading a match: %w", err)
			}
			matches = append(matches, m)
			size += len(object)
		}
		if p.Next == "" {
			return matches, nil
		}
		query.Set("after", p.Next)
	}
}

// ExportDead writes the dead letters that match f to w, each as a line for /v1/batch, and returns how many it wrote.
// After an error, the output in w may be incomplete.
func (c *Client) ExportDead(ctx context.Context, f api.Filter, w io.Writer) (int, error) {
	f.State = ""
	resp, err := c.send(ctx, http.MethodGet, "/v1/dead/export?"+encodeFilter(f).Encode(), nil)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	lines := bufio.NewReaderSize(resp.Body, 64<<10)
	for n := 0; ; n++ {
		line, err := lines.ReadBytes('\n')
		switch {
		case errors.Is(err, io.EOF) && len(line) == 0:
			return n, nil
		case err != nil:
			return n, fmt.Errorf("%s%w", incomplete, err)
		case bytes.HasPrefix(line, []byte(incomplete)):
			// This line is the node's report that the export failed. Write it to w too, so that a saved export shows
			// that it is incomplete.
			_, _ = w.Write(line)
			return n, errors.New(string(bytes.TrimSpace(line)))
		case line[0] != '{':
			return n, errors.New("the reply is not from relay's admin API")
		}
		if _, err := w.Write(line); err != nil {
			return n, err
		}
	}
}
