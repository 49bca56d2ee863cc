package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/tidwall/gjson"
)

// A Peer is a relay to send to.
type Peer struct {
	URL    string       // the relay's base URL; the paths of relay's API are appended to it
	Token  string       // the bearer token; may be empty
	Client *http.Client // makes the requests to the peer; nil means NewHTTPClient's defaults

	// Toll is shared by the peers whose bytes count toward a budget. It is nil if this peer's bytes are free.
	Toll *Toll
}

// newPeer returns a copy of p that has a default HTTP client if p has no client. It removes the parts of the URL that
// may be secret: the user, the password and the query.
func newPeer(p Peer) Peer {
	u, err := url.Parse(p.URL)
	if err != nil {
		// Use an empty URL. Every request then fails, and no error quotes the bad URL, which may hold a secret.
		u = &url.URL{}
	}
	public := url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}
	p.URL = strings.TrimSuffix(public.String(), "/")
	if p.Client == nil {
		p.Client = NewHTTPClient(nil, nil, 2)
	}
	return p
}

func (p *Peer) newRequest(ctx context.Context, method, path string) (*http.Request, error) {
	if p.Toll.barred() {
		return nil, errBarred
	}
	req, err := http.NewRequestWithContext(ctx, method, p.URL+path, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("User-Agent", "relay")
	if p.Token != "" {
		req.Header.Set("Authorization", "Bearer "+p.Token)
	}
	return req, nil
}

// A reply is a response and the start of its body.
type reply struct {
	*http.Response
	body []byte
}

// foreign returns the error for a 2xx answer that did not come from a relay.
func (r reply) foreign(expected string) error {
	const format = "the answer is not %s, so a captive portal or another server may be in the way: %w"
	return fmt.Errorf(format, expected, problemOf(r.Response, r.body))
}

// do makes a request. It returns an error only if there was no answer, and not for a bad status.
func (p *Peer) do(req *http.Request) (reply, error) {
	resp, err := p.Client.Do(req)
	if err != nil {
		return reply{}, p.broken(req.Context(), err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes))
	if err != nil && resp.StatusCode/100 == 2 { // for an error status, ignore a failed read: the status is enough
		return reply{}, p.broken(req.Context(), err)
	}
	return reply{resp, body}, nil
}

// broken returns a readable error for a connection that failed. It also closes the idle connections, which may be dead
// too.
func (p *Peer) broken(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); cause != nil {
		err = cause
	} else if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}
	if errors.Is(err, context.Canceled) {
		return err
	}
	p.Client.CloseIdleConnections()
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the connection closed before the answer: %w", err)
	}
	return tidyError{oneLine(redact(err.Error(), p.Token), 300), err}
}

// A tidyError wraps an error whose text may quote anything that the peer sent. Its own text is safe to print: one short
// line, without the token.
type tidyError struct {
	text string
	err  error
}

func (e tidyError) Error() string { return e.text }
func (e tidyError) Unwrap() error { return e.err }

// check returns nil if the peer is a relay that can accept messages.
func (p *Peer) check(ctx context.Context) error {
	req, err := p.newRequest(ctx, http.MethodGet, healthPath)
	if err != nil {
		return err
	}
	switch r, err := p.do(req); {
	case err != nil:
		return err
	case r.StatusCode/100 != 2:
		return problemOf(r.Response, r.body)
	case gjson.GetBytes(r.body, "service").Str != "relay" || gjson.GetBytes(r.body, "status").Str != "ok":
		return r.foreign("a relay's")
	}
	return nil
}
