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
	"net/url"
	"strconv"
	"strings"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/transport"
)

// A Client calls a node's admin API. It has the methods of [Backend], and a few more. A refusal is
// the error that [transport.ReadProblem] gives.
type Client struct {
	base  string
	token string
	http  *http.Client
}

// NewClient returns a client of the API at addr, which is host:port or a URL. The token may be
// empty. A replay or an export can take long, so limit calls by their contexts, not by hc.Timeout.
func NewClient(addr, token string, hc *http.Client) *Client {
	if !strings.Contains(addr, "://") {
		addr = "http://" + addr
	}
	return &Client{base: strings.TrimRight(addr, "/"), token: token, http: hc}
}

// Status returns the node's state.
func (c *Client) Status(ctx context.Context) (api.Status, error) {
	return call[api.Status](ctx, c, http.MethodGet, "/v1/status", nil)
}

// Sites returns the node's sites.
func (c *Client) Sites(ctx context.Context) ([]api.Site, error) {
	all, err := call[api.Sites](ctx, c, http.MethodGet, "/v1/sites", nil)
	return all.Sites, err
}

// Search returns one page of messages, of the default size if q.Limit is zero. It ignores
// q.Details: [Client.Message] gives those.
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

// A Match is a message with its history and payload.
type Match struct {
	api.Message
	ContentType string          `json:"content_type"`
	Data        json.RawMessage `json:"data"`        // JSON as it was sent, or a string of other text
	DataBase64  []byte          `json:"data_base64"` // any other payload
	// JSON is the whole object as the node gave it, with the envelope's optional fields.
	JSON json.RawMessage `json:"-"`
}

// Message returns every match of an id that also fits f, whose own ID is ignored. None is an error.
func (c *Client) Message(ctx context.Context, id string, f api.Filter) ([]Match, error) {
	type page struct {
		Messages []json.RawMessage `json:"messages"`
		Next     string            `json:"next"`
	}
	f.ID = ""
	var matches []Match
	for query := encodeFilter(f); ; {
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
		}
		if p.Next == "" {
			return matches, nil
		}
		query.Set("after", p.Next)
	}
}

// ExportDead writes the dead letters that fit f to w, one batch line each, and returns how many.
// After an error, w holds only some of them.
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
			_, _ = w.Write(line) // it marks a saved file, too
			return n, errors.New(string(bytes.TrimSpace(line)))
		case line[0] != '{':
			return n, errors.New("the reply is not from relay's admin API")
		}
		if _, err := w.Write(line); err != nil {
			return n, err
		}
	}
}

// SetRetry sets the retry switch, until a restart or a reload.
func (c *Client) SetRetry(ctx context.Context, enabled bool) error {
	_, err := call[api.Retry](ctx, c, http.MethodPut, "/v1/retry", api.Retry{Enabled: enabled})
	return err
}

// RetryNow makes every destination that waits on a timer, or is held, try at once.
func (c *Client) RetryNow(ctx context.Context) error {
	return c.command(ctx, http.MethodPost, "/v1/retry/now")
}

// SetRetryAt is SetRetry for one destination.
func (c *Client) SetRetryAt(ctx context.Context, destination string, enabled bool) error {
	_, err := call[api.Retry](
		ctx,
		c,
		http.MethodPut,
		"/v1/destinations/"+segment(destination)+"/retry",
		api.Retry{Enabled: enabled},
	)
	return err
}

// RetryNowAt is RetryNow for one destination.
func (c *Client) RetryNowAt(ctx context.Context, destination string) error {
	return c.command(ctx, http.MethodPost, "/v1/destinations/"+segment(destination)+"/retry/now")
}

// SetPaused pauses or resumes a destination, or all of them if destination is empty.
func (c *Client) SetPaused(ctx context.Context, destination string, paused bool) error {
	path := "/resume"
	if paused {
		path = "/pause"
	}
	if destination != "" {
		path = "/destinations/" + segment(destination) + path
	}
	return c.command(ctx, http.MethodPost, "/v1"+path)
}

// Reload makes the node read its config again.
func (c *Client) Reload(ctx context.Context) error {
	return c.command(ctx, http.MethodPost, "/v1/reload")
}

// ReplayDead sends dead letters again.
func (c *Client) ReplayDead(ctx context.Context, s api.Selection) (api.Result, error) {
	return call[api.Result](ctx, c, http.MethodPost, "/v1/dead/replay", s)
}

// DiscardDead drops dead letters permanently.
func (c *Client) DiscardDead(ctx context.Context, s api.Selection) (api.Result, error) {
	return call[api.Result](ctx, c, http.MethodPost, "/v1/dead/discard", s)
}

// AddDead makes dead letters of pending or parked messages.
func (c *Client) AddDead(ctx context.Context, s api.Selection) (api.Result, error) {
	return call[api.Result](ctx, c, http.MethodPost, "/v1/dead/add", s)
}

// Replay sends delivered, retained messages again.
func (c *Client) Replay(ctx context.Context, s api.Selection) (api.Result, error) {
	return call[api.Result](ctx, c, http.MethodPost, "/v1/replay", s)
}

// Discard drops undelivered messages of s.Destination permanently. It needs another filter, or s.All.
func (c *Client) Discard(ctx context.Context, s api.Selection) (api.Result, error) {
	return call[api.Result](ctx, c, http.MethodPost, "/v1/discard", s)
}

// Resend sends a destination's forwarded messages again, or those of all if destination is empty.
func (c *Client) Resend(ctx context.Context, destination string) (api.Result, error) {
	path := "/v1/resend"
	if destination != "" {
		path = "/v1/destinations/" + segment(destination) + "/resend"
	}
	return call[api.Result](ctx, c, http.MethodPost, path, nil)
}

// AskForReceipts has the node ask its receivers now.
func (c *Client) AskForReceipts(ctx context.Context) error {
	return c.command(ctx, http.MethodPost, "/v1/receipts/now")
}

// Forget retires a site or an origin.
func (c *Client) Forget(ctx context.Context, name string, discard bool) (api.Result, error) {
	return call[api.Result](ctx, c, http.MethodPost, "/v1/forget", forgetRequest{name, discard})
}

// Invite lets a primary send as name. The url, if any, is where that primary reaches the node.
func (c *Client) Invite(ctx context.Context, name, url string) (api.Invite, error) {
	return call[api.Invite](ctx, c, http.MethodPost, "/v1/invites", inviteRequest{name, url})
}

// Revoke ends an invite.
func (c *Client) Revoke(ctx context.Context, name string) error {
	return c.command(ctx, http.MethodDelete, "/v1/invites/"+segment(name))
}

// segment escapes dots too, so that no name is taken for a step in the path.
func segment(s string) string {
	return strings.ReplaceAll(url.PathEscape(s), ".", "%2E")
}

func (c *Client) command(ctx context.Context, method, path string) error {
	_, err := call[done](ctx, c, method, path, nil)
	return err
}

func call[T any](ctx context.Context, c *Client, method, path string, body any) (T, error) {
	var result T
	resp, err := c.send(ctx, method, path, body)
	if err != nil {
		return result, err
	}
	defer resp.Body.Close()
	if err := json.NewDecoder(resp.Body).Decode(&result); err != nil {
		return result, fmt.Errorf("the reply is cut short, or not from relay's admin API: %w", err)
	}
	return result, nil
}

// send returns a 200 reply, whose body the caller closes.
func (c *Client) send(ctx context.Context, method, path string, body any) (*http.Response, error) {
	var encoded bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&encoded).Encode(body); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, c.base+path, &encoded)
	if err != nil {
		return nil, errors.New("the admin address is neither host:port nor a URL")
	}
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	resp, err := c.http.Do(req)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		failed.URL = req.URL.Scheme + "://" + req.URL.Host // the rest may hold a secret
	}
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		defer resp.Body.Close()
		return nil, transport.ReadProblem(resp)
	}
	return resp, nil
}
