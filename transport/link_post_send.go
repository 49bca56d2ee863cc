package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/relay/relay/envelope"
)

const (
	maxDoublings = 10  // the most times that the wait for a POST's answer is doubled
	minStep      = 512 // the smallest size, in bytes, that a stepper chooses for one read or write
)

// stalled is the error for a connection that made no progress. Its value is how long relay waited.
type stalled time.Duration

func (s stalled) Error() string {
	return fmt.Sprintf("timeout: no progress for %s", time.Duration(s).Round(time.Millisecond))
}
func (stalled) Unwrap() error { return context.DeadlineExceeded }

// An attempt is one POST on the link. If the POST makes no progress for the timeout, it is cancelled, which drops its
// connection. Progress is any of these: a connection is made, bytes are taken from the body, or an interim reply
// arrives.
type attempt struct {
	peer      *Peer
	timeout   time.Duration
	doublings int  // how many times to double the timeout while waiting for the answer: see the method trace
	fresh     bool // if set, the POST uses a new connection, and closes it afterwards

	unanswered bool // set if the POST timed out after its whole body was written

	mu        sync.Mutex
	timer     *time.Timer   // cancels the POST if it makes no progress; nil once the POST is over
	limit     time.Duration // how long the attempt may now make no progress
	connected bool
	written   bool // set once the whole body has been written
}

func (a *attempt) run(ctx context.Context, b *envelope.Batch) (envelope.Ack, *SendError) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	nonce := rand.Uint64()
	req, err := a.newRequest(ctx, encodeBatch(b, nonce))
	if err != nil {
		return envelope.Ack{}, &SendError{Err: err, NotSent: true}
	}

	a.watch(cancel)
	req.Close = a.fresh
	if a.fresh {
		a.peer.Client.CloseIdleConnections()
	}
	r, err := a.peer.do(req)
	connected, written := a.stop()
	if err != nil {
		_, timedOut := errors.AsType[stalled](err)
		a.unanswered = timedOut && written
		return envelope.Ack{}, &SendError{
			Err:     err,
			NotSent: !connected,
			Shrink:  connected && !errors.Is(err, context.Canceled),
		}
	}
	return r.acknowledgement(b, nonce)
}

// acknowledgement decodes the reply to a POST. It returns an error if the reply is not a valid acknowledgement of the
// batch sent.
func (r reply) acknowledgement(sent *envelope.Batch, nonce uint64) (envelope.Ack, *SendError) {
	status := r.StatusCode
	if status/100 != 2 {
		return envelope.Ack{}, refusedWith(problemOf(r.Response, r.body), RetryAfter(r.Header, time.Now()))
	}
	switch ack, err := decodeAck(r.body, sent, nonce); {
	case errors.Is(err, errNotAFrame):
		return ack, &SendError{Err: r.foreign("a relay's acknowledgement"), Status: status}
	case err != nil:
		return ack, &SendError{Err: fmt.Errorf("bad acknowledgement: %w", err), Status: status}
	default:
		return ack, nil
	}
}

func (a *attempt) newRequest(ctx context.Context, parts [][]byte) (*http.Request, error) {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	req, err := a.peer.newRequest(httptrace.WithClientTrace(ctx, a.trace(size)), http.MethodPost, linkPath)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", linkType)
	req.Header.Set("Connection", progressHeader)
	req.Header.Set(progressHeader, strconv.FormatInt(a.timeout.Milliseconds()/4, 10))
	// Set Idempotency-Key to nil. The header is then not sent, but it lets net/http repeat the request if a reused
	// connection turns out to be closed. A repeat is harmless, because the receiver's mark prevents a batch from being
	// stored twice.
	req.Header["Idempotency-Key"] = nil
	req.GetBody = func() (io.ReadCloser, error) {
		return io.NopCloser(&watchedBody{attempt: a, rest: slices.Clone(parts)}), nil
	}
	req.ContentLength = int64(size)
	req.Body, err = req.GetBody()
	return req, err
}

func (a *attempt) trace(size int) *httptrace.ClientTrace {
	return &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) {
			a.progress(func() {
				a.connected = true
				a.written = false
				a.limit = a.timeout
			})
		},
		// A proxy that buffers the body gives no sign of its progress. So each timeout after the body was written
		// doubles the next wait: 10 s, 20 s, 40 s, and so on, up to what the slowest allowed link would need.
		WroteRequest: func(info httptrace.WroteRequestInfo) {
			a.progress(func() {
				a.written = info.Err == nil
				a.limit = min(a.timeout<<a.doublings, a.timeout+atFloorRate(size))
			})
		},
		Got1xxResponse: func(int, textproto.MIMEHeader) error {
			a.progress(func() {})
			return nil
		},
	}
}

func (a *attempt) watch(cancel context.CancelCauseFunc) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.limit = a.timeout
	a.timer = time.AfterFunc(a.timeout, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		cancel(stalled(a.limit))
	})
}

// progress runs step and restarts the timer, unless the attempt is over.
func (a *attempt) progress(step func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.timer != nil {
		step()
		a.timer.Reset(a.limit)
	}
}

func (a *attempt) stop() (connected, written bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.timer.Stop()
	a.timer = nil
	return a.connected, a.written
}

// A watchedBody is the body of a POST. Each read counts as progress, since it shows that the earlier bytes were
// written. net/http may go on reading after the POST is over. Such reads fail, and do not touch the batch's memory.
type watchedBody struct {
	attempt *attempt
	rest    net.Buffers
	stepper stepper
}

func (b *watchedBody) Read(p []byte) (n int, err error) {
	step := b.stepper.next(b.attempt.timeout)
	err = net.ErrClosed
	b.attempt.progress(func() { n, err = b.rest.Read(p[:min(len(p), step)]) })
	return n, err
}
