package webhook

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	"golang.org/x/sync/singleflight"

	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/transport"
)

// OAuth2 has the settings for OAuth 2.0's client credentials grant.
type OAuth2 struct {
	TokenURL, ClientID, ClientSecret string
	Scopes                           []string
	Params                           map[string]string // more fields of the token request, such as audience
	Transport                        *http.Transport   // carries the requests to the token endpoint
}

// renewEarly is how long before its expiry an OAuth2 access token is replaced. A token that lives for under a minute is
// replaced after half of its life.
const renewEarly = 30 * time.Second

// A token is one OAuth2 access token for a webhook.
type token struct {
	header  string    // the value of the Authorization header
	renewAt time.Time // when to replace the token; zero means only after a 401
	secrets secrets   // the texts to hide in replies and errors: the webhook's secrets, and this token
}

// tokens keeps a webhook's access token. Calls that need a new token at the same time share one request for it.
type tokens struct {
	config    clientcredentials.Config
	endpoint  *url.URL
	transport *http.Transport
	timeout   time.Duration
	secrets   secrets

	current     atomic.Pointer[token]
	fetching    singleflight.Group
	unreachable atomic.Bool // set if the latest request for a token could not connect
}

func newTokens(o *OAuth2, timeout time.Duration, others secrets) (*tokens, error) {
	endpoint, err := url.Parse(o.TokenURL)
	if err != nil {
		// Do not return url.Parse's error, because it would quote the URL, which may contain a secret.
		return nil, errors.New("token_url must look like https://host/path")
	}
	t := &tokens{endpoint: endpoint, transport: o.Transport, timeout: timeout, secrets: others.with(o.ClientSecret)}
	t.config = clientcredentials.Config{
		TokenURL:       o.TokenURL,
		ClientID:       o.ClientID,
		ClientSecret:   o.ClientSecret,
		Scopes:         o.Scopes,
		EndpointParams: url.Values{},
	}
	for name, value := range o.Params {
		t.config.EndpointParams.Set(name, value)
	}
	return t, nil
}

// get returns the current access token. If there is no valid token, it requests a new token, and the result "fresh" is
// true.
func (t *tokens) get(ctx context.Context) (_ *token, fresh bool, _ error) {
	if current := t.valid(); current != nil {
		return current, false, nil
	}
	select {
	case r := <-t.fetching.DoChan("", func() (any, error) { return t.fetch() }):
		return r.Val.(*token), true, r.Err
	case <-ctx.Done():
		return nil, false, ctx.Err()
	}
}

func (t *tokens) valid() *token {
	if current := t.current.Load(); current != nil && (current.renewAt.IsZero() || time.Now().Before(current.renewAt)) {
		return current
	}
	return nil
}

// refused drops a token that got a 401, unless another call has replaced that token already.
func (t *tokens) refused(old *token) { t.current.CompareAndSwap(old, nil) }

func (t *tokens) fetch() (*token, error) {
	if current := t.valid(); current != nil { // another call has just fetched a token, so no request is needed
		return current, nil
	}
	// Follow no redirect, because a redirect could take the OAuth2 client secret to another host.
	client := &http.Client{
		Transport:     t.transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	ctx := context.WithValue(context.Background(), oauth2.HTTPClient, client)
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()

	issued, err := t.config.Token(ctx)
	op, _ := errors.AsType[*net.OpError](err)
	t.unreachable.Store(op != nil && op.Op == "dial")
	if err != nil {
		return nil, t.explain(err)
	}

	next := &token{header: issued.Type() + " " + issued.AccessToken, secrets: t.secrets.with(issued.AccessToken)}
	if !httpguts.ValidHeaderFieldValue(next.header) {
		return nil, &tokenError{text: "its token has a control character"}
	}
	if !issued.Expiry.IsZero() {
		next.renewAt = issued.Expiry.Add(-min(renewEarly, time.Until(issued.Expiry)/2))
	}
	t.current.Store(next)
	return next, nil
}

// A tokenError is a failure of the token endpoint.
type tokenError struct {
	text       string
	retryAfter time.Duration
}

func (e *tokenError) Error() string { return "no OAuth2 token from oauth2.token_url: " + e.text }

var errorCode = regexp.MustCompile(`^[a-z_]{1,40}$`)

// explain turns a failed request for a token into a *tokenError. It leaves out the URL and the answer's body, since
// either may contain a secret.
func (t *tokens) explain(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	e := &tokenError{text: err.Error()}
	if answer, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		status := answer.Response.StatusCode
		e.text = fmt.Sprintf("it answered %d %s", status, http.StatusText(status))
		e.retryAfter = transport.RetryAfter(answer.Response.Header, time.Now())
		if errorCode.MatchString(answer.ErrorCode) {
			e.text += " (" + answer.ErrorCode + ")"
		}
	}
	e.text = t.secrets.blank(e.text, replyBytes)
	return e
}

// call makes a webhook request with an OAuth2 access token. If a token that was fetched for an earlier request gets a
// 401, the request is repeated once with a new token. A failure to get a token is the destination's fault, and does not
// count against the message.
func (t *tokens) call(ctx context.Context, request func(*token) sink.Reply) sink.Reply {
	for again := false; ; again = true {
		current, fresh, err := t.get(ctx)
		if failure, ok := errors.AsType[*tokenError](err); ok {
			return sink.Reply{Outcome: sink.Down, Err: err, RetryAfter: failure.retryAfter}
		} else if err != nil {
			return sink.Reply{Outcome: sink.Down, Err: err}
		}
		reply := request(current)
		if reply.Status != http.StatusUnauthorized {
			return reply
		}
		t.refused(current)
		if fresh || again {
			return reply
		}
	}
}
