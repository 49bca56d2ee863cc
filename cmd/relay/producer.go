package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/relay/relay/internal/connect/secure"
	"github.com/relay/relay/transport"
)

var (
	errInterrupted = errors.New("interrupted")
	errNoReceipt   = errors.New("the answer is not a relay's receipt: check --url")
)

// A producer posts batches to a relay, one at a time so that they keep their order.
type producer struct {
	endpoint *endpoint
	patience time.Duration                    // how long to keep retrying one batch; zero means no limit
	notef    func(format string, args ...any) // prints a note to the user

	reached bool // whether any connection to the relay has succeeded
	// inDoubt is set if the relay may have stored a batch without confirming it. That is the case when a request got no
	// clear answer. The next successful request clears inDoubt.
	inDoubt bool
}

// post sends one batch, and returns nil once the relay has synced its messages to disk. The arguments are the encoded
// batch and its number of messages. Temporary failures are retried until the time limit p.patience.
func (p *producer) post(ctx context.Context, body []byte, count int) error {
	if p.patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.patience)
		defer cancel()
	}
	delays := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(50*time.Millisecond),
		backoff.WithMaxInterval(2*time.Second),
		backoff.WithMaxElapsedTime(0),
	)

	var last error
	for {
		retryAfter, err := p.try(ctx, body, count)
		switch {
		case err == nil:
			p.inDoubt = false
			return nil
		case ctx.Err() != nil:
			return errors.Join(p.gaveUp(ctx), last)
		case !p.worthRetrying(err):
			return p.endpoint.explain(err, "--url")
		case last == nil:
			p.notef("Waiting for the relay: %v", err)
		}
		last = err
		if !sleep(ctx, max(delays.NextBackOff(), retryAfter)) {
			return errors.Join(p.gaveUp(ctx), last)
		}
	}
}

func (p *producer) gaveUp(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("the relay took nothing for %v; --timeout sets how long to wait", p.patience)
	}
	return errInterrupted
}

// worthRetrying reports whether a failure may go away with time. If no connection to the address has ever succeeded,
// the address is probably wrong. Such a failure is retried only if the user has asked to wait without limit (--timeout
// 0).
func (p *producer) worthRetrying(err error) bool {
	if problem, ok := errors.AsType[*transport.Problem](err); ok {
		return problem.Temporary()
	}
	if errors.Is(err, errNoReceipt) {
		return false
	}
	return p.reached || (p.patience == 0 && unreached(err))
}

// try posts the batch once. If the relay refuses the batch with a Retry-After header, retryAfter is the wait that the
// header asks for. Otherwise retryAfter is zero.
func (p *producer) try(ctx context.Context, body []byte, count int) (retryAfter time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, transport.RequestTimeout(len(body)))
	defer cancel()

	connected := false
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected = true }}
	ctx = httptrace.WithClientTrace(ctx, trace)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, p.endpoint.url+"/v1/batch", bytes.NewReader(body))
	if err != nil {
		return 0, secure.Scrub(err)
	}
	req.Header.Set("Content-Type", "application/x-ndjson")
	if p.endpoint.token != "" {
		req.Header.Set("Authorization", "Bearer "+p.endpoint.token)
	}

	resp, err := p.endpoint.http.Do(req)
	p.reached = p.reached || connected
	if err != nil {
		p.inDoubt = p.inDoubt || connected
		return 0, secure.Scrub(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		// The relay may have stored the batch even if the status is 5xx, for example after a failed fsync or a proxy's
		// timeout.
		p.inDoubt = p.inDoubt || resp.StatusCode >= 500
		return transport.RetryAfter(resp.Header, time.Now()), readRefusal(resp)
	}

	receipt, err := io.ReadAll(io.LimitReader(resp.Body, transport.ReceiptBytes))
	if err != nil {
		p.inDoubt = true
		return 0, err
	}
	if !transport.Accepts(receipt, count) {
		return 0, errNoReceipt
	}
	return 0, nil
}

// readRefusal returns the relay's refusal as an error. It removes the prefix "line 1: ", because the relay counts lines
// in the request and not in the user's input.
func readRefusal(resp *http.Response) error {
	problem := transport.ReadProblem(resp)
	problem.Detail = strings.TrimPrefix(problem.Detail, "line 1: ")
	return problem
}

// refusedContent reports whether the relay refused a batch for what is in it, or for its size.
func refusedContent(err error) bool {
	problem, ok := errors.AsType[*transport.Problem](err)
	return ok && problem.RefusesContent()
}
