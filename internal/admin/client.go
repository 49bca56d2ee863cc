package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/transport"
)

// A Client calls a node's admin API. It has the methods of [Backend], and a few more. When the node refuses a request,
// the error is the result of [transport.ReadProblem].
type Client struct {
	base  string
	token string
	http  *http.Client
	site  string // the site to which the node passes each request; empty if the node answers itself
}

// NewClient returns a client for the admin API at addr, which is host:port or a URL. The token may be empty. A replay
// or an export can take a long time, so do not set hc.Timeout. Limit each call with its context instead.
func NewClient(addr, token string, hc *http.Client) *Client {
	if !strings.Contains(addr, "://") {
		addr = "http://" + addr
	}
	return &Client{base: strings.TrimRight(addr, "/"), token: token, http: hc}
}

// At returns a client for the admin API of one of the node's sites. The node passes each request to that site.
func (c *Client) At(site string) *Client {
	return &Client{base: c.base + "/v1/sites/" + segment(site) + "/admin", token: c.token, http: c.http, site: site}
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

// SetRetry turns automatic retries on or off, until a restart or a reload.
func (c *Client) SetRetry(ctx context.Context, enabled bool) error {
	_, err := call[api.Retry](ctx, c, http.MethodPut, "/v1/retry", api.Retry{Enabled: enabled})
	return err
}

// RetryNow makes destinations try to send at once. It affects every destination that is waiting for a retry timer, or
// that stopped after a failure because retries are off.
func (c *Client) RetryNow(ctx context.Context) error {
	return c.command(ctx, http.MethodPost, "/v1/retry/now")
}

// SetRetryAt turns automatic retries on or off for one destination, until a restart or a reload.
func (c *Client) SetRetryAt(ctx context.Context, destination string, enabled bool) error {
	path := "/v1/destinations/" + segment(destination) + "/retry"
	_, err := call[api.Retry](ctx, c, http.MethodPut, path, api.Retry{Enabled: enabled})
	return err
}

// RetryNowAt makes one destination try to send at once, if the destination is waiting for a retry timer, or stopped
// after a failure because retries are off.
func (c *Client) RetryNowAt(ctx context.Context, destination string) error {
	return c.command(ctx, http.MethodPost, "/v1/destinations/"+segment(destination)+"/retry/now")
}

// SetPaused pauses a destination if paused is true, and resumes it otherwise. An empty destination means every
// destination.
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

// AddDead turns the selected pending or parked messages into dead letters.
func (c *Client) AddDead(ctx context.Context, s api.Selection) (api.Result, error) {
	return call[api.Result](ctx, c, http.MethodPost, "/v1/dead/add", s)
}

// Replay sends the selected delivered messages again. It can send only the messages that the node still stores; the
// setting storage.retain says for how long the node stores them.
func (c *Client) Replay(ctx context.Context, s api.Selection) (api.Result, error) {
	return call[api.Result](ctx, c, http.MethodPost, "/v1/replay", s)
}

// Discard permanently drops the selected undelivered messages of the destination s.Destination. The node refuses the
// call unless s also has a second filter field, or s.All is set.
func (c *Client) Discard(ctx context.Context, s api.Selection) (api.Result, error) {
	return call[api.Result](ctx, c, http.MethodPost, "/v1/discard", s)
}

// Resend sends again the forwarded messages that have no receipt yet. It applies to every destination if destination is
// empty.
func (c *Client) Resend(ctx context.Context, destination string) (api.Result, error) {
	path := "/v1/resend"
	if destination != "" {
		path = "/v1/destinations/" + segment(destination) + "/resend"
	}
	return call[api.Result](ctx, c, http.MethodPost, path, nil)
}

// StopAccepting makes the node refuse new messages, until a reload or a restart.
func (c *Client) StopAccepting(ctx context.Context) error {
	return c.command(ctx, http.MethodPost, "/v1/stop-accepting")
}

// AskForReceipts makes the node ask at once for the receipts of its forwarded messages. The node asks every relay that
// it sends to.
func (c *Client) AskForReceipts(ctx context.Context) error {
	return c.command(ctx, http.MethodPost, "/v1/receipts/now")
}

// Forget removes a site or an origin from the node: it revokes the invites with that name, drops the site's queues, and
// removes the name from status. If messages still wait for the site, Forget fails, unless discard is set. With discard,
// those messages are dropped.
func (c *Client) Forget(ctx context.Context, name string, discard bool) (api.Result, error) {
	return call[api.Result](ctx, c, http.MethodPost, "/v1/forget", forgetRequest{name, discard})
}

// Invite creates an invite for a primary, or a fleet invite.
func (c *Client) Invite(ctx context.Context, request api.InviteRequest) (api.Invite, error) {
	return call[api.Invite](ctx, c, http.MethodPost, "/v1/invites", request)
}

// Invites lists the tokens that are not revoked.
func (c *Client) Invites(ctx context.Context) ([]api.Token, error) {
	all, err := call[api.Invites](ctx, c, http.MethodGet, "/v1/invites", nil)
	return all.Invites, err
}

// Revoke ends the token with an id, or all of a name's tokens if id is empty.
func (c *Client) Revoke(ctx context.Context, name, id string) error {
	path := "/v1/invites/" + segment(name)
	if id != "" {
		path += "?id=" + url.QueryEscape(id)
	}
	return c.command(ctx, http.MethodDelete, path)
}

// segment escapes a name for use as one segment of a URL's path. It escapes dots too, so that a name such as ".." does
// not change the path.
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

// send makes a request, and returns the response if its status is 200. The caller must close the response's body.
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
		// Keep only the scheme and host, because the rest of the URL may contain a secret.
		failed.URL = req.URL.Scheme + "://" + req.URL.Host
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
