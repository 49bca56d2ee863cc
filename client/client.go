// Package client sends messages to a relay from a Go program, and receives messages from the relay's inboxes.
//
// Send returns once the relay has synced the message to disk. Concurrent calls of Send share HTTP requests, but each
// call gets its own result. A call retries until its context ends. Every retry uses the same message id, so the relay's
// dedupe drops any repeat.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/relay/relay/transport"
)

// The Client's methods return errors that wrap these values; test for them with errors.Is. If the relay answered, the
// error also wraps a *transport.Problem.
var (
	ErrInvalid      = errors.New("invalid message")
	ErrTooLarge     = errors.New("message too large")
	ErrUnrouted     = errors.New("unrouted topic")
	ErrUnauthorized = errors.New("not authorized")
	ErrUnavailable  = errors.New("relay unavailable") // wrapped if a call ended while it was retrying
	ErrClosed       = errors.New("client closed")
)

const (
	firstRetry = 50 * time.Millisecond
	lastRetry  = 5 * time.Second

	writeBuffer = 64 << 10 // large enough to write a typical batch in one system call

	// idleConnections is how many idle HTTP connections are kept. Each running Receive uses two connections.
	idleConnections = 32
)

// A Client talks to one relay. It is safe for concurrent use. Share one Client between goroutines, so that their
// messages are sent in batches.
type Client struct {
	url      *url.URL // the relay's URL; its query string is stored with each message
	batchURL *url.URL
	token    string
	http     *http.Client
	ownsHTTP bool

	open  context.Context
	close context.CancelFunc
	wg    sync.WaitGroup

	mu      sync.Mutex
	queue   []*call
	workers int
	newest  *batch // the latest batch, while its request is in progress
}

// An Option configures a Client.
type Option func(*Client)

// WithToken sets the bearer token. It overrides a token in the URL.
func WithToken(token string) Option { return func(c *Client) { c.token = token } }

// WithHTTPClient sets the HTTP client, for example to trust a private CA. Redirects
// are never followed.
func WithHTTPClient(h *http.Client) Option { return func(c *Client) { c.http = h } }

// New returns a client for the relay at a URL such as http://127.0.0.1:7070. If the URL has a user part, as in
// https://TOKEN@host, that part is the token. The URL's query string is stored with each message. New does not connect
// yet.
func New(address string, options ...Option) (*Client, error) {
	u, err := url.Parse(address)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" {
		// The error quotes neither the URL nor err, because both may contain a token.
		return nil, errors.New("the relay's URL must look like http://127.0.0.1:7070 or https://TOKEN@host:7070")
	}
	if strings.Contains(u.EscapedPath()+u.RawQuery+u.EscapedFragment(), "@") {
		// An @ after the host suggests a token that contains a /. The URL parser ends the host at that /, so the rest
		// of the token would be sent to the wrong host.
		const advice = "percent-encode the token, or write that @ as %40"
		return nil, errors.New("the relay's URL has an @ after its host: " + advice)
	}

	endpoint := url.URL{
		Scheme:   u.Scheme,
		Host:     u.Host,
		Path:     cmp.Or(u.Path, "/"),
		RawPath:  u.RawPath,
		RawQuery: u.RawQuery,
	}
	c := &Client{url: &endpoint, batchURL: endpoint.JoinPath("v1/batch"), token: u.User.Username()}
	if rest, ok := u.User.Password(); ok { // The URL parser splits a token at a colon, so join the parts again.
		c.token += ":" + rest
	}

	for _, option := range options {
		option(c)
	}
	c.ownsHTTP = c.http == nil
	if c.ownsHTTP {
		c.http = transport.NewHTTPClient(nil, nil, idleConnections)
		c.http.Transport.(*http.Transport).WriteBufferSize = writeBuffer
	}
	own := *c.http
	own.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	c.http = &own
	c.open, c.close = context.WithCancel(context.Background())
	return c, nil
}

// Send sends m, and returns m's id once the relay has synced m to disk. While the relay is full or unreachable, Send
// retries until ctx ends.
//
// If ctx ends or the client is closed during the call, the relay may still have stored the message. So Send returns the
// id together with the error. To try again without making a duplicate, set Message.ID to that id.
func (c *Client) Send(ctx context.Context, m Message) (id string, err error) {
	id, encoded, err := m.encode(make([]byte, 0, m.size()))
	if err != nil {
		return "", err
	}
	return id, c.retry(ctx, func() outcome { return c.submit(ctx, m.Topic, encoded) })
}

// SendBatch sends messages in one request. The relay stores all of them, in order, or none. SendBatch returns the
// messages' ids, and retries as Send does. The request must not be larger than the relay's setting limits.batch_bytes.
func (c *Client) SendBatch(ctx context.Context, messages []Message) ([]string, error) {
	size := 0
	for i := range messages {
		size += messages[i].size()
	}
	ids := make([]string, len(messages))
	body := newBody(size)
	for i := range messages {
		var err error
		ids[i], *body, err = messages[i].encode(*body)
		if err != nil {
			return nil, fmt.Errorf("message %d: %w", i+1, err)
		}
	}
	if len(ids) == 0 {
		return ids, nil
	}
	attempts := 0
	err := c.retry(ctx, func() outcome {
		attempts++
		return c.post(ctx, *body, len(ids))
	})
	if err == nil && attempts == 1 {
		reuse(body)
	}
	return ids, err
}

// retry calls attempt, with growing delays, until its error is not ErrUnavailable.
func (c *Client) retry(ctx context.Context, attempt func() outcome) error {
	var delays backoff.BackOff
	for last := (outcome{}); ; {
		o := attempt()
		if o.interrupted && last.err != nil {
			return fmt.Errorf("%w, after %w", o.err, last.err)
		}
		if !errors.Is(o.err, ErrUnavailable) {
			return o.err
		}
		last = o
		if delays == nil {
			delays = backoff.NewExponentialBackOff(
				backoff.WithInitialInterval(firstRetry),
				backoff.WithMaxInterval(lastRetry),
				backoff.WithMaxElapsedTime(0),
			)
		}
		select {
		case <-time.After(max(delays.NextBackOff(), o.retryAfter)):
		case <-ctx.Done():
		case <-c.open.Done():
		}
	}
}

// Close ends the calls in progress with ErrClosed, and closes the client's
// connections. There is nothing to flush: once Send has succeeded, the relay has the
// message.
func (c *Client) Close() error {
	c.mu.Lock()
	c.close()
	c.mu.Unlock()
	c.wg.Wait()
	if c.ownsHTTP {
		c.http.CloseIdleConnections()
	}
	return nil
}
