package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/transport"
)

// post sends one request, whose body holds count messages.
func (c *Client) post(ctx context.Context, body []byte, count int) outcome {
	receipt, o := c.do(ctx, request{
		url:         c.batchURL,
		contentType: envelope.BinaryType,
		body:        body,
		bytes:       len(body),
		mostBytes:   transport.ReceiptBytes,
	})
	if o.err == nil && !transport.Accepts(receipt, count) {
		return outcome{err: fmt.Errorf("%w: the answer is not a relay's receipt: %.80q", ErrUnavailable, receipt)}
	}

	// An error that names a line number means that the relay parsed this binary batch as JSON lines. The messages are
	// not the cause, so report the relay as unavailable.
	problem, answered := errors.AsType[*transport.Problem](o.err)
	if answered && strings.HasPrefix(problem.Detail, "line ") {
		const advice = "upgrade it, and let no proxy change the Content-Type"
		return outcome{err: fmt.Errorf("%w: it read a binary batch as JSON: %s", ErrUnavailable, advice)}
	}
	return o
}

// A request is one HTTP request.
type request struct {
	method      string // empty means POST
	url         *url.URL
	contentType string
	accept      string
	body        []byte

	bytes     int           // the expected size of the transfer; more bytes get a longer timeout
	wait      time.Duration // how long the relay may wait before it answers
	mostBytes int64         // the limit on how much of the answer is read
}

// do makes a request, and returns the body of a 2xx answer.
func (c *Client) do(ctx context.Context, r request) ([]byte, outcome) {
	if c.open.Err() != nil {
		return nil, outcome{err: ErrClosed, interrupted: true}
	}
	limited, cancel := context.WithTimeout(ctx, transport.RequestTimeout(r.bytes)+r.wait)
	defer cancel()
	defer context.AfterFunc(c.open, cancel)()

	method := cmp.Or(r.method, http.MethodPost)
	req, err := http.NewRequestWithContext(limited, method, r.url.String(), bytes.NewReader(r.body))
	if err != nil {
		return nil, outcome{err: err}
	}
	if r.contentType != "" {
		req.Header.Set("Content-Type", r.contentType)
	}
	if r.accept != "" {
		req.Header.Set("Accept", r.accept)
	}
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}

	resp, err := c.http.Do(req)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		failed.URL, _, _ = strings.Cut(failed.URL, "?") // a query may hold a secret
	}
	if err != nil {
		return nil, c.unanswered(ctx, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return nil, refused(resp)
	}
	answer := bytes.NewBuffer(make([]byte, 0, min(max(resp.ContentLength, 0), r.mostBytes)+bytes.MinRead))
	if _, err := answer.ReadFrom(io.LimitReader(resp.Body, r.mostBytes)); err != nil {
		return nil, c.unanswered(ctx, err)
	}
	return answer.Bytes(), outcome{}
}

var bodies = sync.Pool{New: func() any { return new([]byte) }}

func newBody(size int) *[]byte {
	body := bodies.Get().(*[]byte)
	*body = slices.Grow((*body)[:0], size)
	return body
}

// reuse returns a request's buffer to the pool. Call it only if the buffer was sent once, with success: after a failed
// request, net/http may still be reading the buffer.
func reuse(body *[]byte) {
	if cap(*body) <= 2*batchBytes {
		bodies.Put(body)
	}
}

func (c *Client) unanswered(ctx context.Context, err error) outcome {
	if c.open.Err() != nil {
		return outcome{err: ErrClosed, interrupted: true}
	}
	if ctx.Err() != nil {
		return outcome{err: ctx.Err(), interrupted: true}
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if untrusted || errors.Is(err, http.ErrSchemeMismatch) {
		// Do not retry a certificate that is not trusted, or HTTPS to a plain HTTP server: it would fail again.
		return outcome{err: err}
	}
	return outcome{err: fmt.Errorf("%w: %w", ErrUnavailable, err)}
}

func refused(resp *http.Response) outcome {
	problem := transport.ReadProblem(resp)
	var kind error
	switch status := resp.StatusCode; {
	case status == http.StatusBadRequest:
		kind = ErrInvalid
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		kind = ErrUnauthorized
	case status == http.StatusRequestEntityTooLarge:
		kind = ErrTooLarge
	case status == http.StatusUnprocessableEntity:
		kind = ErrUnrouted
	case problem.Temporary():
		kind = ErrUnavailable
	default:
		return outcome{err: problem}
	}
	return outcome{err: fmt.Errorf("%w: %w", kind, problem), retryAfter: transport.RetryAfter(resp.Header, time.Now())}
}
