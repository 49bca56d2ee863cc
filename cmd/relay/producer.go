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
	*endpoint
	patience time.Duration // how long to keep trying one batch; zero: for ever
	notef    func(format string, args ...any)

	reached bool // the address has taken a connection
	inDoubt bool // since the last receipt, a request went unanswered and may have been stored
}

// post returns once the relay has synced the count messages in body.
func (p *producer) post(ctx context.Context, body []byte, count int) error {
	if p.patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.patience)
		defer cancel()
	}
	delays := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(
			50*time.Millisecond,
		),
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
		case !p.passing(err):
			return p.explain(err, "--url")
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

// passing reports whether waiting may end a failure. An address that has never been reached is
// more likely wrong than down, unless the user has asked to wait for ever.
func (p *producer) passing(err error) bool {
	if problem, ok := errors.AsType[*transport.Problem](err); ok {
		return problem.Temporary()
	}
	if errors.Is(err, errNoReceipt) {
		return false
	}
	return p.reached || (p.patience == 0 && unreached(err))
}

func (p *producer) try(ctx context.Context, body []byte, count int) (retryAfter time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, transport.RequestTimeout(len(body)))
	defer cancel()
	connected := false
	ctx = httptrace.WithClientTrace(
		ctx,
		&httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected = true }},
	)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, p.url+"/v1/batch", bytes.NewReader(body))
	if err != nil {
		return 0, secure.Scrub(err)
	}
	req.Header.Set("Content-Type", "application/x-ndjson")
	if p.token != "" {
		req.Header.Set("Authorization", "Bearer "+p.token)
	}
	resp, err := p.http.Do(req)
	p.reached = p.reached || connected
	if err != nil {
		p.inDoubt = p.inDoubt || connected
		return 0, secure.Scrub(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		p.inDoubt = p.inDoubt || resp.StatusCode >= 500 // a failed fsync, or a proxy that gave up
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

// readRefusal leaves out the line number that the relay gives, which counts from the batch's start.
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
