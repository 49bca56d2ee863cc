// Package webhook is the sink that makes one HTTP request for each message, or for each batch of messages.
package webhook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/connect/provider"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/transport"
)

// DefaultTimeout is the default time that a call may make no progress. Standard Webhooks
// recommends 15 to 30 seconds.
const DefaultTimeout = 30 * time.Second

// Options configure a webhook. Only URL is required.
type Options struct {
	URL string
	// Client makes the requests. Only its Transport is used, which must be an *http.Transport. Nil means a default
	// client.
	Client *http.Client
	// Timeout is how long a call may make no progress. Zero means DefaultTimeout.
	Timeout time.Duration
	// Bandwidth is the limit that Client obeys, in bytes a second. Time spent waiting because of this limit does not
	// count toward Timeout.
	Bandwidth int

	Headers map[string]string // added to every request; they replace a message's headers of the same name
	// SigningSecrets are the secrets that sign requests. Every request is signed with all of them. A secret is plain
	// text, or "whsec_" followed by base64.
	SigningSecrets []string
	// ProviderSecrets are the secrets of inbound webhooks. A message that a provider has signed with one of them is
	// signed again for each request, with the present time.
	ProviderSecrets []string
	OAuth2          *OAuth2 // if set, each request gets an access token as its Authorization
	// Allow lists the methods and paths that a message may choose for its request, as patterns such as "PUT /orders/*".
	// It may also have the entry AllowHeaders.
	Allow []string

	DeadOn       []int // the HTTP statuses that make the message a dead letter
	SuccessOn    []int // the statuses that count as a delivery, besides 2xx
	ContentBytes int   // how many bytes of an answer's body to return in Reply.Content; zero returns no Content
}

// A Sink is a [sink.Caller] that makes one HTTP request for each message. It is safe for concurrent use.
type Sink struct {
	opts      Options
	transport *http.Transport
	url       *url.URL
	headers   http.Header
	keys      [][]byte // the keys of Options.SigningSecrets
	renewer   provider.Renewer
	secrets   secrets
	tokens    *tokens // nil if the webhook does not use OAuth2

	unreachable atomic.Bool // set if the latest call or check could not connect to the webhook
}

// New returns a webhook, or an error if the options are not valid.
func New(opts Options) (*Sink, error) {
	u, err := url.Parse(opts.URL)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		// Do not wrap url.Parse's error, which would quote the URL.
		return nil, errors.New("a webhook's URL must look like https://host/path")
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
		keys, err := provider.StandardKeys(secret)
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

	w.renewer = provider.NewRenewer(opts.ProviderSecrets)
	w.secrets = findSecrets(u, w.headers, slices.Concat(opts.SigningSecrets, opts.ProviderSecrets))
	if opts.OAuth2 != nil {
		w.tokens = &tokens{}
		w.tokens.issuer, err = newIssuer(opts.OAuth2, opts.Timeout, w.secrets)
		if err != nil {
			return nil, err
		}
	}
	return w, nil
}

// Traits tells delivery that this sink is a webhook, which is across a network.
func (*Sink) Traits() sink.Traits { return sink.Traits{Kind: "webhook", Remote: true} }

// Close closes each of the webhook's connections, as soon as the connection is idle.
func (w *Sink) Close() error {
	w.transport.CloseIdleConnections()
	if w.tokens != nil {
		w.tokens.Transport.CloseIdleConnections()
	}
	return nil
}

// Call makes one request for the message, or two if the webhook refuses the OAuth2 token. The first attempt is number
// 1.
func (w *Sink) Call(ctx context.Context, e *envelope.Envelope, attempt int) sink.Reply {
	target, err := w.target(e)
	err = cmp.Or(err, w.checkRequestHeaders(e))
	if err != nil {
		return sink.Reply{Outcome: sink.Refused, Err: err}
	}
	return w.send(ctx, e, target, func() http.Header { return w.header(e, attempt) }, attempt)
}

// send makes a request, with an OAuth2 token if the webhook needs one. header returns new headers for each request.
func (w *Sink) send(
	ctx context.Context,
	e *envelope.Envelope,
	target *url.URL,
	header func() http.Header,
	attempt int,
) sink.Reply {
	if w.tokens == nil {
		return w.request(ctx, e, target, header(), attempt, w.secrets)
	}
	return w.tokens.call(ctx, func(t *token) sink.Reply {
		h := header()
		h.Set("Authorization", t.header)
		return w.request(ctx, e, target, h, attempt, t.secrets)
	})
}

// request makes one HTTP request, and hides the secrets in its reply.
func (w *Sink) request(
	ctx context.Context,
	e *envelope.Envelope,
	target *url.URL,
	header http.Header,
	attempt int,
	hidden secrets,
) sink.Reply {
	firstWrite := sink.CallBytes + min(len(e.Data), writeBytes)
	x := beginExchange(ctx, w.opts.Timeout+sink.TransferTime(firstWrite, w.opts.Bandwidth))
	defer x.end()
	request := http.Request{
		Method: cmp.Or(e.Method, http.MethodPost),
		URL:    withInboundQuery(target, e),
		Host:   w.headers.Get("Host"),
		Header: header,
	}

	// Call the transport, and not the client: the transport follows no redirect, and keeps the URL out of its errors.
	response, err := w.transport.RoundTrip(x.prepare(&request, e.Data, attempt))
	if unreachable := !x.connected.Load(); ctx.Err() == nil && unreachable != w.unreachable.Load() {
		w.unreachable.Store(unreachable)
	}
	if err != nil {
		outcome, cause := x.blame(err)
		if x.reused.Load() && x.suspect() {
			// The request's connection seems dead, so the idle connections are probably dead too. Close them.
			w.transport.CloseIdleConnections()
		}
		return sink.Reply{Outcome: outcome, Err: hidden.blankError(cause)}
	}

	reply := sink.Reply{Outcome: w.outcome(response.StatusCode), Status: response.StatusCode}
	if w.opts.ContentBytes == 0 {
		reply.Body = hidden.blank(x.read(response), replyBytes)
	} else {
		reply.Content = x.readContent(response, w.opts.ContentBytes)
		start := reply.Content.Data[:min(len(reply.Content.Data), drainBytes)]
		reply.Body = hidden.blank(string(start), replyBytes)
	}
	if reply.Outcome != sink.Delivered {
		reply.RetryAfter = transport.RetryAfter(response.Header, time.Now())
		reply.Err = statusError(reply.Status)
	}
	return reply
}

// outcome returns what an HTTP status means for the message.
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
