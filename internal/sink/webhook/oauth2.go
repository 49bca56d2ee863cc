package webhook

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/relay/relay/internal/sink"
)

// A token that the webhook refuses is replaced at once the first time. Each later replacement waits for a pause, which
// doubles while replacing does not help. Some plans allow only 1,000 tokens a month, and a month has 744 hours.
const (
	firstPause = time.Minute
	lastPause  = time.Hour
)

// A token is one OAuth2 access token for a webhook.
type token struct {
	header  string    // the value of the Authorization header
	renewAt time.Time // when to replace the token; zero means only after it is refused
	secrets secrets   // the texts to hide in replies and errors: the webhook's secrets, and this token
}

// tokens keeps a webhook's access token. Calls that need a new token at the same time share one request for it.
type tokens struct {
	*issuer
	current  atomic.Pointer[token]
	fetching singleflight.Group

	mu        sync.Mutex
	droppedAt time.Time     // when a refused token was last dropped
	pause     time.Duration // how long after that the next refused token may be dropped
}

// call makes a webhook request with an access token. If the webhook refuses the token, and a new token may be fetched,
// the request is repeated once. A failure to get a token is the destination's fault, and not the message's.
func (t *tokens) call(ctx context.Context, request func(*token) sink.Reply) sink.Reply {
	used, reply := t.callOnce(ctx, request)
	if !refusesToken(reply) || !t.replace(used) {
		return reply
	}
	_, reply = t.callOnce(ctx, request)
	if reply.Outcome == sink.Delivered {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.pause = firstPause
	}
	return reply
}

func (t *tokens) callOnce(ctx context.Context, request func(*token) sink.Reply) (*token, sink.Reply) {
	current, err := t.get(ctx)
	if err == nil {
		return current, request(current)
	}
	reply := sink.Reply{Outcome: sink.Down, Err: err}
	if failure, ok := errors.AsType[*tokenError](err); ok {
		reply.RetryAfter = failure.retryAfter
	}
	return nil, reply
}

// refusesToken reports whether the webhook's answer may mean that the token is no longer valid.
func refusesToken(reply sink.Reply) bool {
	unauthorized := reply.Status == http.StatusUnauthorized || reply.Status == http.StatusForbidden
	return unauthorized && reply.Outcome != sink.Delivered
}

// replace drops a token that was refused, unless that is too soon. It reports whether the next call gets another token.
func (t *tokens) replace(refused *token) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.current.Load() != refused {
		return true
	}
	if time.Since(t.droppedAt) < t.pause {
		return false
	}
	t.current.CompareAndSwap(refused, nil)
	t.droppedAt = time.Now()
	t.pause = min(max(2*t.pause, firstPause), lastPause)
	return true
}

// get returns the current access token. If there is no valid token, it requests a new one.
func (t *tokens) get(ctx context.Context) (*token, error) {
	if current := t.valid(); current != nil {
		return current, nil
	}
	select {
	case r := <-t.fetching.DoChan("", func() (any, error) { return t.fetch() }):
		return r.Val.(*token), r.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (t *tokens) valid() *token {
	if current := t.current.Load(); current != nil && (current.renewAt.IsZero() || time.Now().Before(current.renewAt)) {
		return current
	}
	return nil
}

func (t *tokens) fetch() (*token, error) {
	if current := t.valid(); current != nil { // another call has just fetched a token, so no request is needed
		return current, nil
	}
	next, failure := t.issue()
	if failure != nil {
		return nil, failure
	}
	t.current.Store(next)
	return next, nil
}
