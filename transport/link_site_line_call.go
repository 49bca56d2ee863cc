package transport

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/relay/relay/internal/base/wire"
)

// These are the limits on a site's answer to one admin request. The size is enough for the largest message in base64.
const (
	maxAnswerBytes = 64 << 20
	maxAnswerTime  = 10 * time.Minute
)

var (
	errAnswerTooLarge = fmt.Errorf("the answer is over %d MiB", maxAnswerBytes>>20)
	errAnswerTooSlow  = fmt.Errorf("the answer has taken %s: %w", maxAnswerTime, context.DeadlineExceeded)
)

// CallSite passes an admin request to a site. See [Handler].
func (h *handler) CallSite(site string, r *http.Request) (*http.Response, error) {
	var request bytes.Buffer
	if err := r.Write(&request); err != nil {
		return nil, err
	}
	pool := h.lines.addRequest(site)
	if pool == nil {
		return nil, ErrSiteBusy
	}
	l, err := h.lines.take(r.Context(), site, pool)
	if err != nil {
		h.lines.remove(site, &pool.requests)
		return nil, err
	}

	ctx, cancel := context.WithTimeoutCause(r.Context(), maxAnswerTime, errAnswerTooSlow)
	stopWatching := context.AfterFunc(ctx, l.close)
	answer := &siteAnswer{ctx: ctx, line: l, began: time.Now()}
	answer.release = func() {
		l.done <- stopWatching() && answer.complete
		cancel()
		h.lines.remove(site, &pool.requests)
	}
	resp, err := answer.begin(request.Bytes())
	if err != nil {
		answer.release()
	}
	return resp, err
}

// A siteAnswer reads a site's answer from a line. It is the Body of the response that CallSite returns.
type siteAnswer struct {
	ctx     context.Context
	line    *pooledLine
	release func() // gives the line back; nil once Close has been called

	began    time.Time
	empty    int    // how many frames have arrived that carried nothing
	size     int    // how many bytes of the body have arrived
	unread   []byte // the part of the last frameData that Read has not returned yet
	complete bool   // set once the frameEnd has arrived
}

// begin sends the request, and waits for the status of its answer.
func (a *siteAnswer) begin(request []byte) (*http.Response, error) {
	if err := a.line.send(frameRequest, request); err != nil {
		return nil, errStreamClosed
	}
	kind, body, err := a.next()
	if err != nil {
		return nil, err
	}
	head := wire.Reader{Rest: body}
	status := int(head.UpTo(599))
	if kind != frameAnswer || head.Bad {
		return nil, errBadFrame
	}
	return &http.Response{StatusCode: status, Header: http.Header{"Content-Type": {string(head.Rest)}}, Body: a}, nil
}

// next returns the next frame that carries something. A site that sends far more empty frames than it needs to show its
// progress gets an error, so that it cannot keep head office busy with them.
func (a *siteAnswer) next() (kind byte, body []byte, err error) {
	for {
		kind, body, err = a.line.read()
		switch {
		case a.ctx.Err() != nil:
			return 0, nil, context.Cause(a.ctx)
		case err != nil || kind == frameEnd || (kind != frameProgress && len(body) > 0):
			return kind, body, err
		}
		a.empty++
		if a.empty > 10+2*int(time.Since(a.began)/lineProgress) {
			return 0, nil, errBadFrame
		}
	}
}

func (a *siteAnswer) Read(p []byte) (int, error) {
	if len(a.unread) == 0 && !a.complete {
		kind, body, err := a.next()
		a.size += len(body)
		switch {
		case err != nil:
			return 0, err
		case a.size > maxAnswerBytes:
			return 0, errAnswerTooLarge
		case kind == frameEnd:
			a.complete = true
		case kind == frameData:
			a.unread = body
		default:
			return 0, errBadFrame
		}
	}
	if a.complete {
		return 0, io.EOF
	}
	n := copy(p, a.unread)
	a.unread = a.unread[n:]
	return n, nil
}

func (a *siteAnswer) Close() error {
	if a.release != nil {
		a.release()
		a.release = nil
	}
	return nil
}
