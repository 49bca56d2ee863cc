// Package webhook is the sink that makes one HTTP request for each message.
package webhook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/idna"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/transport"
)

// DefaultTimeout is the default time that a call may make no progress. Standard Webhooks
// recommends 15 to 30 seconds.
const DefaultTimeout = 30 * time.Second

// Options configure a webhook. Only URL is required.
type Options struct {
	URL            string
	Client         *http.Client      // only its Transport is used, which is an *http.Transport; nil: transport's default
	Timeout        time.Duration     // without progress; zero: DefaultTimeout
	Bandwidth      int               // that Client keeps to, in bytes a second; the time spent on it is no silence
	Headers        map[string]string // they win over a message's own
	SigningSecrets []string          // whsec_ and base64, or plain text; each signs every request
	Allow          []string          // "METHOD /path" patterns that a message may ask for, or AllowHeaders
	DeadOn         []int             // statuses that make a dead letter
	SuccessOn      []int             // statuses that count as a delivery, besides 2xx
	OAuth2         *OAuth2           // gives each request its Authorization
	ContentBytes   int               // of an answer's body to return in Content; zero: none
}

// A Sink is a [sink.Caller] that makes one HTTP request for each message. It is safe for concurrent use.
type Sink struct {
	opts      Options
	transport *http.Transport
	url       *url.URL
	headers   http.Header
	keys      signingKeys
	secrets   secrets
	tokens    *tokens // nil without OAuth2

	unreachable atomic.Bool // the latest call or check could not connect
}

// New checks opts and returns their webhook.
func New(opts Options) (*Sink, error) {
	u, err := url.Parse(opts.URL)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		return nil, errors.New("a webhook's URL must look like https://host/path") // url's error would quote it
	}
	opts.Timeout = cmp.Or(opts.Timeout, DefaultTimeout)
	if opts.Client == nil {
		opts.Client = transport.NewHTTPClient(nil, nil, http.DefaultMaxIdleConnsPerHost)
	}
	w := &Sink{opts: opts, url: u, transport: opts.Client.Transport.(*http.Transport)}
	w.headers, err = operatorHeaders(opts.Headers, u.User)
	if err != nil {
		return nil, err
	}
	for i, secret := range opts.SigningSecrets {
		keys, err := SigningKeys(secret)
		if err != nil {
			return nil, fmt.Errorf("signing secret %d: %w", i+1, err)
		}
		w.keys = append(w.keys, keys...)
	}
	for _, rule := range opts.Allow {
		if rule != AllowHeaders && !strings.Contains(rule, " /") {
			return nil, fmt.Errorf(`allow rule %q must be a method and a path, such as "PUT /orders/*"`, rule)
		}
	}
	w.secrets = findSecrets(u, w.headers, opts.SigningSecrets)
	if opts.OAuth2 != nil {
		w.tokens, err = newTokens(opts.OAuth2, opts.Timeout, w.secrets)
		if err != nil {
			return nil, err
		}
	}
	return w, nil
}

// Traits describes a webhook.
func (*Sink) Traits() sink.Traits { return sink.Traits{Kind: "webhook", Remote: true} }

// Close closes each connection once it is idle.
func (w *Sink) Close() error {
	w.transport.CloseIdleConnections()
	if w.tokens != nil {
		w.tokens.transport.CloseIdleConnections()
	}
	return nil
}

// Check notices the return of a webhook, or of its token endpoint, that a call could not connect
// to. It sends no request, because any request may have an effect. At other times it returns nil,
// with no traffic.
func (w *Sink) Check(ctx context.Context) error {
	if t := w.tokens; t != nil {
		if err := reconnect(ctx, &t.unreachable, t.transport, t.endpoint); err != nil {
			return t.explain(err)
		}
	}
	if err := reconnect(ctx, &w.unreachable, w.transport, w.url); err != nil {
		return w.secrets.blankError(fmt.Errorf("cannot connect to the webhook: %w", err))
	}
	return nil
}

// reconnect opens a connection to a server that was unreachable, or to its proxy, and closes it.
func reconnect(ctx context.Context, unreachable *atomic.Bool, via *http.Transport, server *url.URL) error {
	if !unreachable.Load() {
		return nil
	}
	dial := via.DialContext
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	conn, err := dial(ctx, "tcp", firstHop(via, server))
	if err != nil {
		return err
	}
	unreachable.Store(false)
	_ = conn.Close()
	return nil
}

// firstHop returns the address that a request connects to.
func firstHop(via *http.Transport, hop *url.URL) string {
	if via.Proxy != nil {
		proxy, _ := via.Proxy(&http.Request{URL: hop}) // the next call reports a bad setting
		hop = cmp.Or(proxy, hop)
	}
	ports := map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}
	host, err := idna.Lookup.ToASCII(hop.Hostname())
	if err != nil { // as net/http does, for an IPv6 address or a name with an underscore
		host = hop.Hostname()
	}
	return net.JoinHostPort(host, cmp.Or(hop.Port(), ports[hop.Scheme]))
}

// Call sends e at most once, or twice if its token is refused. The first attempt is number 1.
func (w *Sink) Call(ctx context.Context, e *envelope.Envelope, attempt int) sink.Reply {
	target, err := w.target(e)
	err = cmp.Or(err, w.checkRequestHeaders(e))
	if err != nil {
		return sink.Reply{Outcome: sink.Refused, Err: err}
	}
	if w.tokens == nil {
		return w.request(ctx, e, target, w.header(e, attempt), attempt, w.secrets)
	}
	return w.tokens.call(ctx, func(t *token) sink.Reply {
		header := w.header(e, attempt)
		header.Set("Authorization", t.header)
		return w.request(ctx, e, target, header, attempt, t.secrets)
	})
}

func (w *Sink) request(
	ctx context.Context,
	e *envelope.Envelope,
	target *url.URL,
	header http.Header,
	attempt int,
	hidden secrets,
) sink.Reply {
	x := beginExchange(ctx, w.opts.Timeout+sink.TransferTime(sink.CallBytes+min(len(e.Data), writeBytes), w.opts.Bandwidth))
	defer x.end()
	request := http.Request{
		Method: cmp.Or(e.Method, http.MethodPost),
		URL:    withInboundQuery(target, e),
		Host:   w.headers.Get("Host"),
		Header: header,
	}

	// Going to the transport itself follows no redirect, and keeps the URL out of errors.
	response, err := w.transport.RoundTrip(x.prepare(&request, e.Data, attempt))
	if unreachable := !x.connected.Load(); ctx.Err() == nil && unreachable != w.unreachable.Load() {
		w.unreachable.Store(unreachable)
	}
	if err != nil {
		outcome, cause := x.blame(err)
		if x.reused.Load() && x.suspect() {
			w.transport.CloseIdleConnections() // they are likely to be as dead as this one
		}
		return sink.Reply{Outcome: outcome, Err: hidden.blankError(cause)}
	}
	reply := sink.Reply{Outcome: w.outcome(response.StatusCode), Status: response.StatusCode}
	if w.opts.ContentBytes == 0 {
		reply.Body = hidden.blank(x.read(response), replyBytes)
	} else {
		reply.Content = x.readContent(response, w.opts.ContentBytes)
		reply.Body = hidden.blank(string(reply.Content.Data[:min(len(reply.Content.Data), drainBytes)]), replyBytes)
	}
	if reply.Outcome != sink.Delivered {
		reply.RetryAfter = transport.RetryAfter(response.Header, time.Now())
		reply.Err = statusError(reply.Status)
	}
	return reply
}

func (w *Sink) outcome(status int) sink.Outcome {
	switch {
	case slices.Contains(w.opts.SuccessOn, status):
		return sink.Delivered
	case slices.Contains(w.opts.DeadOn, status):
		return sink.Refused
	case status/100 == 2:
		return sink.Delivered
	case status/100 == 3:
		return sink.Down
	}
	switch status {
	case http.StatusUnauthorized,
		http.StatusForbidden,
		http.StatusNotFound,
		http.StatusProxyAuthRequired,
		http.StatusTooManyRequests,
		http.StatusBadGateway,
		http.StatusServiceUnavailable,
		http.StatusGatewayTimeout:
		return sink.Down
	}
	return sink.Failed
}

func statusError(status int) error {
	text := strings.TrimSpace(fmt.Sprintf("the webhook answered %d %s", status, http.StatusText(status)))
	if status/100 == 3 {
		text += ": relay follows no redirect, so set the sink to the final URL"
	}
	return errors.New(text)
}
