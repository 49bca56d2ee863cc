// Package client sends messages to a relay from a Go program, and receives them from its inboxes.
//
// Send returns once the relay has synced the message. Concurrent calls share requests, yet each has
// its own outcome. A call retries under one id until its context ends, so the relay's dedupe drops
// any repeat.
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

// The errors that calls wrap. Where the relay answered, the error also holds a *transport.Problem.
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

	idleConnections = 32 // each Receive uses two
)

// A Client speaks to one relay. It is safe for concurrent use, and best shared.
type Client struct {
	url      *url.URL // includes the query, which is stored with each message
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

// WithToken sets the bearer token, in place of any in the URL.
func WithToken(token string) Option { return func(c *Client) { c.token = token } }

// WithHTTPClient sets the HTTP client, for example to trust a private CA. Redirects
// are never followed.
func WithHTTPClient(h *http.Client) Option { return func(c *Client) { c.http = h } }

// New returns a client of the relay at a URL such as http://127.0.0.1:7070. The URL's user part, if
// any, is the token, and its query is kept with each message. It makes no connection yet.
func New(address string, options ...Option) (*Client, error) {
	u, err := url.Parse(address)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" {
		// The error quotes neither the URL nor err, because both may contain a token.
		return nil, errors.New("the relay's URL must look like http://127.0.0.1:7070 or https://TOKEN@host:7070")
	}
	if strings.Contains(u.EscapedPath()+u.RawQuery+u.EscapedFragment(), "@") {
		// A / in a token ends the host early, and the rest of the token would be sent to the wrong host.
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
	if rest, ok := u.User.Password(); ok { // a token may hold a colon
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

// Send returns m's id once the relay has synced it. While the relay is full or out of reach, it
// retries until ctx ends.
//
// A message may have been stored although its call ended with ctx or with Close. Send then returns
// the id with the error: to try again without making a duplicate, send it under that id.
func (c *Client) Send(ctx context.Context, m Message) (id string, err error) {
	id, encoded, err := m.encode(make([]byte, 0, m.size()))
	if err != nil {
		return "", err
	}
	return id, c.retry(ctx, func() outcome { return c.submit(ctx, m.Topic, encoded) })
}

// SendBatch sends messages in one request, which the relay stores whole and in order, or not at all.
// It returns their ids, and retries as Send does. The request must fit the relay's limits.batch_bytes.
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
