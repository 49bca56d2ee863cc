package webhook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/sink"
)

const (
	replyBytes = 1 << 10  // how much of an answer's body is kept
	drainBytes = 64 << 10 // how much of an answer's body is read, so that the connection can be reused
	// smallBody is the largest request body that is sent together with the headers. Relay does not watch the progress
	// of such a body.
	smallBody  = 4 << 10
	writeBytes = 32 << 10 // the most bytes that net/http writes at once; progress is visible only between writes

	// staleAfter is how long a connection must be idle to count as stale. If a request fails on a stale connection, the
	// connection is blamed, and the failure does not count against the message.
	staleAfter = 500 * time.Millisecond

	// serverClosedIdle is the text of an error that net/http does not export.
	serverClosedIdle = "server closed idle connection"
)

var errNoProgress = errors.New("timed out")

// An exchange watches one HTTP request to a webhook. It cancels the request if no bytes move for the length of the
// timeout. It also records whether the request got a connection, and what kind.
type exchange struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	timeout time.Duration
	timer   *time.Timer

	connected atomic.Bool // set once the request has a connection
	reused    atomic.Bool // set if an earlier request has used this request's connection
	idled     atomic.Bool // set if the connection had been idle for staleAfter or longer before this request
}

func beginExchange(ctx context.Context, timeout time.Duration) *exchange {
	x := &exchange{timeout: timeout}
	trace := &httptrace.ClientTrace{
		GetConn: func(string) { x.connected.Store(false) },
		GotConn: x.gotConn,
	}
	x.ctx, x.cancel = context.WithCancelCause(httptrace.WithClientTrace(ctx, trace))
	x.timer = time.AfterFunc(timeout, func() { x.cancel(errNoProgress) })
	return x
}

func (x *exchange) gotConn(info httptrace.GotConnInfo) {
	x.connected.Store(true)
	x.reused.Store(info.Reused)
	x.idled.Store(info.IdleTime >= staleAfter)
	if !info.Reused {
		x.progress()
	}
}

func (x *exchange) progress() { x.allow(x.timeout) }

func (x *exchange) allow(silence time.Duration) {
	if x.ctx.Err() == nil {
		x.timer.Reset(silence)
	}
}

func (x *exchange) end() {
	x.cancel(nil)
	x.timer.Stop()
}

// prepare gives the request its body, in a form that net/http will not send twice. net/http repeats a request by itself
// if the request looks idempotent, by its method or by a header, and has no body or a body that can be rewound.
func (x *exchange) prepare(r *http.Request, data []byte, attempt int) *http.Request {
	r.ContentLength = int64(len(data))
	switch {
	case len(data) > smallBody:
		r.Body = io.NopCloser(&upload{exchange: x, data: data, attempt: attempt, began: time.Now()})
	case len(data) > 0 || r.Method == http.MethodGet:
		r.Body = io.NopCloser(bytes.NewReader(data))
	default:
		// The payload is empty. net/http would send an empty reader as a chunked body, so send no body. But net/http
		// may then repeat a request that has an idempotency header. To prevent that, write those headers' names in
		// lower case, which net/http does not recognize.
		for _, name := range [...]string{"Idempotency-Key", "X-Idempotency-Key"} {
			r.Header[strings.ToLower(name)] = r.Header[name]
			delete(r.Header, name)
		}
	}
	return r.WithContext(x.ctx)
}

// An upload is the body of a request to a webhook. Each read counts as progress, and restarts the request's timeout.
type upload struct {
	*exchange
	data    []byte
	sent    int
	attempt int
	began   time.Time
}

// Read returns the next bytes of the body, and extends the request's timeout. Relay cannot see bytes move once they are
// in the kernel's buffer or in a proxy's buffer. To give those bytes time to arrive, the timeout grows by the time that
// the upload has taken so far, and by one timeout for each earlier attempt. The extra time is at most sink.SlowestByte
// for each byte sent.
//
// For example, with a timeout of 30 s, a second attempt that has run for 5 s may show no progress for 65 s.
func (u *upload) Read(b []byte) (int, error) {
	n := copy(b, u.data[u.sent:])
	u.sent += n
	grace := time.Since(u.began) + time.Duration(max(u.attempt-1, 0))*u.timeout
	u.allow(u.timeout + min(grace, time.Duration(u.sent)*sink.SlowestByte))
	if u.sent == len(u.data) {
		return n, io.EOF
	}
	return n, nil
}

// read returns the start of an answer's body. Reading the body gets one timeout in total. If the read fails, the
// answer's status still counts.
func (x *exchange) read(response *http.Response) string {
	defer response.Body.Close()
	if response.ContentLength == 0 || response.StatusCode == http.StatusSwitchingProtocols {
		return ""
	}
	x.progress()
	body, _ := io.ReadAll(io.LimitReader(response.Body, drainBytes))
	return string(body)
}

func (x *exchange) timedOut() bool { return errors.Is(context.Cause(x.ctx), errNoProgress) }

// suspect reports whether a failed request's connection may have died without a sign, as when a NAT forgets it.
func (x *exchange) suspect() bool { return x.timedOut() || x.idled.Load() }

// blame returns the outcome of a request that got no answer. The outcome is sink.Failed if the message may be the
// cause, and sink.Down if the webhook or the network is the cause.
func (x *exchange) blame(err error) (sink.Outcome, error) {
	// Treat a TLS alert from the server as a failure to connect. With TLS 1.3, a server refuses a client's certificate
	// only after the handshake, when the request already seems to be connected.
	op, _ := errors.AsType[*net.OpError](err)
	refusedByTLS := op != nil && op.Op == "remote error"

	switch {
	case x.timedOut() && x.connected.Load():
		const format = "%w: the webhook made no progress for %s; if it needs longer, raise the destination's timeout"
		return sink.Failed, fmt.Errorf(format, errNoProgress, x.timeout)
	case x.timedOut():
		const format = "%w: no connection to the webhook within the destination's timeout of %s"
		return sink.Down, fmt.Errorf(format, errNoProgress, x.timeout)
	case x.ctx.Err() != nil:
		return sink.Down, context.Cause(x.ctx)
	case !x.connected.Load() || refusedByTLS:
		return sink.Down, fmt.Errorf("cannot connect to the webhook: %w", err)
	case x.idled.Load() || strings.Contains(err.Error(), serverClosedIdle):
		return sink.Down, fmt.Errorf("an idle connection to the webhook had gone stale: %w", err)
	}
	return sink.Failed, fmt.Errorf("the webhook dropped the connection without an answer: %w", err)
}
