package transport

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
)

// dialing is how far the opening of a stream came.
type dialing struct {
	connected atomic.Bool
	status    int         // of an answer that did not open it
	header    http.Header // of any answer
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// dial opens a stream, with some more headers.
func (p *Peer) dial(
	ctx context.Context,
	timeout time.Duration,
	headers http.Header,
	d *dialing,
	progress func(),
) (*socket, error) {
	req, err := p.newRequest(ctx, http.MethodGet, streamPath)
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, headers)
	req.Header.Set(progressHeader, strconv.FormatInt(timeout.Milliseconds()/4, 10))
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
		d.connected.Store(true)
		progress()
	}})

	stepped := &steppedConn{timeout: timeout}
	client := *p.Client
	client.Transport = roundTripper(func(r *http.Request) (*http.Response, error) {
		resp, err := p.Client.Do(r)
		if err == nil {
			d.header = resp.Header
			if conn, upgraded := resp.Body.(io.ReadWriteCloser); upgraded {
				resp.Body = stepped
				stepped.ReadWriteCloser = conn
			}
		}
		return resp, err
	})
	opts := &websocket.DialOptions{HTTPClient: &client, HTTPHeader: req.Header, Subprotocols: []string{streamProtocol}}
	ws, resp, err := websocket.Dial(ctx, req.URL.String(), opts) //nolint:bodyclose // the library does
	switch {
	case err == nil:
		return newSocket(ws, stepped), nil
	case resp != nil:
		d.status = resp.StatusCode
		return nil, ReadProblem(resp)
	}
	for { // the library's own words add nothing
		inner := errors.Unwrap(err)
		if _, ok := errors.AsType[*url.Error](inner); !ok {
			return nil, err
		}
		err = inner
	}
}
