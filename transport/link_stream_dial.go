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

// dialing records what happened during an attempt to open a stream: whether it connected, and what the answer was.
type dialing struct {
	connected atomic.Bool
	status    int         // the status of an answer that refused the stream, or zero
	header    http.Header // the headers of the answer, whether or not it opened the stream
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// dialOptions say how to open a stream.
type dialOptions struct {
	timeout   time.Duration // how long the stream may make no progress
	header    http.Header   // more headers for the request; may be nil
	connected func()        // called when the request has a connection
	wrote     func()        // called after each write to the open stream; may be nil
}

// dial opens a stream to the peer. It records in d whether a connection was made, and what the peer answered.
func (p *Peer) dial(ctx context.Context, o dialOptions, d *dialing) (*socket, error) {
	req, err := p.newRequest(ctx, http.MethodGet, streamPath)
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, o.header)
	req.Header.Set(piecesHeader, "1")
	req.Header.Set(progressHeader, strconv.FormatInt(o.timeout.Milliseconds()/4, 10))
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
		d.connected.Store(true)
		o.connected()
	}})

	// The WebSocket library uses the body of the upgrade's HTTP answer as its connection. Replace that body with a
	// steppedConn, so that relay can see the progress of writes.
	stepped := &steppedConn{timeout: o.timeout, wrote: o.wrote}
	client := *p.Client
	client.Transport = roundTripper(func(r *http.Request) (*http.Response, error) {
		resp, err := doUpgrade(p.Client, r)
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
	ws, resp, err := websocket.Dial(ctx, req.URL.String(), opts) //nolint:bodyclose // the library closes it
	switch {
	case err == nil:
		return newSocket(ws, stepped, d.header), nil
	case resp != nil:
		d.status = resp.StatusCode
		return nil, ReadProblem(resp)
	}

	// Remove the library's wrapping of the error, which adds no information.
	for {
		inner := errors.Unwrap(err)
		if _, ok := errors.AsType[*url.Error](inner); !ok {
			return nil, err
		}
		err = inner
	}
}
