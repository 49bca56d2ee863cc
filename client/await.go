package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/relay/relay/transport"
)

// Await returns errors that wrap these values, besides those that any method can return.
var (
	ErrUndelivered = errors.New("not delivered")   // the message is dead, discarded or superseded
	ErrUnknown     = errors.New("unknown message") // the relay never had the message, or has freed it
)

const (
	// awaitWait is how long one request waits. It is below the minute after which many proxies give up.
	awaitWait    = 50 * time.Second
	receiptBytes = 1 << 20
)

// A Receipt says what has become of a message, at each of the relay's destinations.
type Receipt = transport.MessageReceipt

// Await waits until a message is delivered at every destination, however many relays away, and then returns nil. The
// message must have been sent to this relay, with the same token.
//
// If the message becomes a dead letter, or is discarded or superseded, the error wraps ErrUndelivered. If ctx ends
// first, the message may still be delivered later. With either error, Await returns the last receipt that it got.
func (c *Client) Await(ctx context.Context, topic, id string) (receipt Receipt, err error) {
	target := c.url.JoinPath("v1/receipts/")
	// Escape the dots too, so that no proxy takes the id ".." for a step in the path.
	target.RawPath = target.EscapedPath() + strings.ReplaceAll(url.PathEscape(id), ".", "%2E")
	target.Path += id

	ask := func() outcome {
		target.RawQuery = url.Values{"topic": {topic}, "wait": {waitWithin(ctx).String()}}.Encode()
		body, o := c.do(ctx, request{method: http.MethodGet, url: target, wait: awaitWait, mostBytes: receiptBytes})
		var latest Receipt
		if o.err == nil && (json.Unmarshal(body, &latest) != nil || latest.State == "") {
			return outcome{err: fmt.Errorf("%w: the answer is not a relay's receipt: %.80q", ErrUnavailable, body)}
		}
		if o.err == nil {
			receipt = latest
		}
		return o
	}
	for err == nil && !receipt.Ended() {
		err = c.retry(ctx, ask)
	}

	switch problem, _ := errors.AsType[*transport.Problem](err); {
	case problem != nil && problem.Status == http.StatusNotFound:
		return receipt, fmt.Errorf("%w: %w", ErrUnknown, problem)
	case err == nil && !receipt.Delivered():
		return receipt, fmt.Errorf("%w: %s", ErrUndelivered, whyUndelivered(receipt))
	}
	return receipt, err
}

// waitWithin returns how long the next request should wait. The request ends a little before ctx does, so that Await
// can return the message's state.
func waitWithin(ctx context.Context) time.Duration {
	deadline, limited := ctx.Deadline()
	if left := time.Until(deadline); limited && left > 200*time.Millisecond {
		return min(awaitWait, left*9/10).Truncate(time.Millisecond)
	}
	return awaitWait
}

// whyUndelivered returns a text such as `dead at "billing" (refused)`.
func whyUndelivered(receipt Receipt) string {
	text := receipt.State
	for _, d := range receipt.Destinations {
		if d.State == receipt.State {
			text += fmt.Sprintf(" at %q", d.Name)
			if d.Reason != "" {
				text += " (" + d.Reason + ")"
			}
			break
		}
	}
	return text
}
