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
	replyBytes = 1 << 10  // of a reply are kept
	drainBytes = 64 << 10 // of a reply are read, so that its connection can serve again
	smallBody  = 4 << 10  // or less goes out with the headers, and has no progress to watch
	writeBytes = 32 << 10 // the most that net/http writes between two signs of progress

	// staleAfter is how long a connection must have been idle for its loss to be put down to that.
	staleAfter = 500 * time.Millisecond
)

var errNoProgress = errors.New("timed out")

// An exchange watches one request: it ends it when nothing moves, and knows how far it came.
type exchange struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	timeout time.Duration
	timer   *time.Timer

	connected, reused, idled atomic.Bool
}

func beginExchange(ctx context.Context, timeout time.Duration) *exchange {
	x := &exchange{timeout: timeout}
	x.ctx, x.cancel = context.WithCancelCause(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { x.connected.Store(false) },
		GotConn: x.gotConn,
	}))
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

// prepare gives r its body, in a form that net/http will not send twice. It would if r looked
// idempotent, by its method or a header, and had no body or one that it could rewind.
func (x *exchange) prepare(r *http.Request, data []byte, attempt int) *http.Request {
	r.ContentLength = int64(len(data))
	switch {
	case len(data) > smallBody:
		r.Body = io.NopCloser(&upload{exchange: x, data: data, attempt: attempt, began: time.Now()})
	case len(data) > 0 || r.Method == http.MethodGet:
		r.Body = io.NopCloser(bytes.NewReader(data))
	default: // an empty reader would be sent chunked, so hide the header instead
		for _, name := range [...]string{"Idempotency-Key", "X-Idempotency-Key"} {
			r.Header[strings.ToLower(name)] = r.Header[name]
			delete(r.Header, name)
		}
	}
	return r.WithContext(x.ctx)
}

// An upload is a body that counts being read as progress.
type upload struct {
	*exchange
	data    []byte
	sent    int
	attempt int
	began   time.Time
}

// Read cannot see bytes move once they are in a buffer, the kernel's or a proxy's. So that they
// get through, a silence may last longer by the time spent so far, and by a timeout for each
// earlier attempt.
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

// read returns the start of a reply. Its status stands whatever becomes of its body, which gets
// one timeout in all.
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

// suspect reports whether a failed request's connection may have died unnoticed.
func (x *exchange) suspect() bool { return x.timedOut() || x.idled.Load() }

// blame says whose fault it is that a request got no answer.
func (x *exchange) blame(err error) (sink.Outcome, error) {
	op, _ := errors.AsType[*net.OpError](err)
	switch {
	case x.timedOut() && x.connected.Load():
		return sink.Failed, fmt.Errorf(
			"%w: the webhook made no progress for %s; if it needs longer, raise the destination's timeout",
			errNoProgress,
			x.timeout,
		)
	case x.timedOut():
		return sink.Down, fmt.Errorf(
			"%w: no connection to the webhook within the destination's timeout of %s",
			errNoProgress,
			x.timeout,
		)
	case x.ctx.Err() != nil:
		return sink.Down, context.Cause(x.ctx)
	case !x.connected.Load() || (op != nil && op.Op == "remote error"): // TLS 1.3 refuses a client after the handshake
		return sink.Down, fmt.Errorf("cannot connect to the webhook: %w", err)
	case x.idled.Load() || strings.Contains(err.Error(), "server closed idle connection"): // net/http does not export it
		return sink.Down, fmt.Errorf("an idle connection to the webhook had gone stale: %w", err)
	}
	return sink.Failed, fmt.Errorf("the webhook dropped the connection without an answer: %w", err)
}
