package webhook

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/net/http/httpguts"

	"github.com/relay/relay/transport"
)

// These are the ways to give the client's id and secret to a token endpoint.
const (
	AuthBasic    = "basic"     // in Basic authentication, URL-encoded as RFC 6749 demands
	AuthBasicRaw = "basic-raw" // the same, with no encoding
	AuthBody     = "body"      // in the form
)

// OAuth2 has the settings for OAuth 2.0's client credentials grant.
type OAuth2 struct {
	TokenURL, ClientID, ClientSecret string
	Scopes                           []string
	Params                           map[string]string // more fields of the token request, such as audience
	AuthStyle                        string            // empty means AuthBasic, and AuthBody if that is refused
	Transport                        *http.Transport   // carries the requests to the token endpoint
}

const (
	// renewEarly is how long before its expiry a token is replaced. A token that lives for under a minute is replaced
	// after half of its life.
	renewEarly  = 30 * time.Second
	longestLife = 365 * 24 * time.Hour
	answerBytes = 1 << 20
)

// An issuer asks a token endpoint for tokens. Only one call of issue may run at a time.
type issuer struct {
	OAuth2
	endpoint *url.URL
	timeout  time.Duration
	secrets  secrets

	unreachable atomic.Bool // set if the latest request could not connect
}

func newIssuer(o *OAuth2, timeout time.Duration, others secrets) (*issuer, error) {
	endpoint, err := url.Parse(o.TokenURL)
	if err != nil {
		// Do not return url.Parse's error, because it would quote the URL, which may contain a secret.
		return nil, errors.New("token_url must look like https://host/path")
	}
	return &issuer{OAuth2: *o, endpoint: endpoint, timeout: timeout, secrets: others.with(o.ClientSecret)}, nil
}

// issue returns a new token. If no style is configured, it keeps to the first style that gives a token.
func (i *issuer) issue() (*token, *tokenError) {
	if i.AuthStyle != "" {
		return i.ask(i.AuthStyle)
	}
	var first *tokenError
	for _, style := range []string{AuthBasic, AuthBody} {
		issued, failure := i.ask(style)
		if failure == nil {
			i.AuthStyle = style
		}
		if failure == nil || !failure.wrongClient {
			return issued, failure
		}
		if first == nil {
			first = failure
		} else if failure.text != first.text {
			first.text += "; with the client in the form, " + failure.text
		}
	}
	return nil, first
}

func (i *issuer) ask(style string) (*token, *tokenError) {
	ctx, cancel := context.WithTimeout(context.Background(), i.timeout)
	defer cancel()
	// Call the transport, and not a client, because a redirect could take the client's secret to another host.
	response, err := i.Transport.RoundTrip(i.request(ctx, style))
	op, _ := errors.AsType[*net.OpError](err)
	i.unreachable.Store(op != nil && op.Op == "dial")
	if err != nil {
		return nil, i.explain(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, answerBytes))
	if err != nil {
		return nil, i.explain(err)
	}

	field := fieldsOf(body)
	access := field("access_token")
	if response.StatusCode/100 != 2 || access == "" {
		return nil, refusalOf(response, field("error"))
	}
	// The answer's token_type is ignored. Some endpoints give a name of their own, and still want Bearer.
	next := &token{header: "Bearer " + access, secrets: i.secrets.with(access)}
	if !httpguts.ValidHeaderFieldValue(next.header) {
		return nil, &tokenError{text: "its token has a control character"}
	}
	if seconds, _ := strconv.ParseFloat(field("expires_in"), 64); seconds > 0 {
		life := time.Duration(min(seconds, longestLife.Seconds()) * float64(time.Second))
		next.renewAt = time.Now().Add(life - min(renewEarly, life/2))
	}
	return next, nil
}

func (i *issuer) request(ctx context.Context, style string) *http.Request {
	form := url.Values{"grant_type": {"client_credentials"}}
	if len(i.Scopes) > 0 {
		form.Set("scope", strings.Join(i.Scopes, " "))
	}
	for name, value := range i.Params {
		form.Set(name, value)
	}
	if style == AuthBody {
		form.Set("client_id", i.ClientID)
	}
	if style == AuthBody && i.ClientSecret != "" {
		form.Set("client_secret", i.ClientSecret)
	}

	// This cannot fail, because the URL has been parsed before.
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, i.TokenURL, strings.NewReader(form.Encode()))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	r.Header.Set("Accept", "application/json")
	r.Header.Set("User-Agent", "relay")
	switch user := i.endpoint.User; {
	case style == AuthBasic:
		r.SetBasicAuth(url.QueryEscape(i.ClientID), url.QueryEscape(i.ClientSecret))
	case style == AuthBasicRaw:
		r.SetBasicAuth(i.ClientID, i.ClientSecret)
	case user != nil:
		password, _ := user.Password()
		r.SetBasicAuth(user.Username(), password)
	}
	return r
}

// fieldsOf returns a function that gives a field of a token endpoint's answer as text. The answer is JSON, or a form.
func fieldsOf(body []byte) func(name string) string {
	if gjson.ValidBytes(body) {
		return func(name string) string { return gjson.GetBytes(body, name).String() }
	}
	form, _ := url.ParseQuery(string(body)) // After an error, form has the fields that are well formed.
	return form.Get
}

// A tokenError is a failure of the token endpoint. It leaves out the URL and the answer's body, since either may
// contain a secret.
type tokenError struct {
	text        string
	retryAfter  time.Duration
	wrongClient bool // set if the endpoint may not have understood who asks
}

func (e *tokenError) Error() string { return "no OAuth2 token from oauth2.token_url: " + e.text }

func (i *issuer) explain(err error) *tokenError {
	return &tokenError{text: i.secrets.blank(err.Error(), replyBytes)}
}

// These are the standard codes of errors that are about the request, and not about the client.
var requestErrors = []string{"invalid_scope", "invalid_target", "invalid_grant", "unsupported_grant_type"}

var errorCode = regexp.MustCompile(`^[a-z_]{1,40}$`)

// refusalOf describes an answer that has no token. code is the answer's field "error".
func refusalOf(response *http.Response, code string) *tokenError {
	status := response.StatusCode
	e := &tokenError{
		text:       fmt.Sprintf("it answered %d %s", status, http.StatusText(status)),
		retryAfter: transport.RetryAfter(response.Header, time.Now()),
	}
	if errorCode.MatchString(code) {
		e.text += " (" + code + ")"
	} else if status/100 == 2 {
		e.text += ", with no access_token"
	}
	// An endpoint that reads only the form may say that client_id is missing, with a 400 or even a 200.
	refuses := status == http.StatusBadRequest || status == http.StatusUnauthorized || status == http.StatusForbidden
	e.wrongClient = (refuses || status/100 == 2 && code != "") && !slices.Contains(requestErrors, code)
	return e
}
