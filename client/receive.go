package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relay/relay/envelope"
)

// A Handler processes one message. Returning nil acknowledges the message. After an error, the message is tried again
// according to the destination's retry policy. To change that, wrap the error with [Dead] or [After].
type Handler func(context.Context, *Delivery) error

// A verdict is a handler's error together with an instruction for the relay: make the message a dead letter, or retry
// it after a delay.
type verdict struct {
	error
	dead  bool
	delay *time.Duration
}

func (v verdict) Unwrap() error { return v.error }

// Dead wraps a handler's error, so that its message becomes a dead letter.
func Dead(err error) error { return verdict{error: orFailed(err), dead: true} }

// After wraps a handler's error, so that its message is tried again after a delay.
func After(delay time.Duration, err error) error {
	return verdict{error: orFailed(err), delay: new(max(delay, 0))}
}

func orFailed(err error) error {
	if err == nil {
		return errors.New("the handler failed")
	}
	return err
}

// A ReceiveOption configures one Receive.
type ReceiveOption func(*receiver)

// WithLease sets the length of each lease. If this worker dies, the relay waits that long before it gives the worker's
// messages to another worker. The default is a minute.
func WithLease(length time.Duration) ReceiveOption { return func(r *receiver) { r.lease = length } }

// WithMax bounds how many messages one fetch takes. The default is 500.
func WithMax(n int) ReceiveOption { return func(r *receiver) { r.max = n } }

// UntilEmpty makes Receive return nil once no message is ready. If the relay is down,
// Receive then returns an error instead of waiting.
func UntilEmpty() ReceiveOption { return func(r *receiver) { r.untilEmpty = true } }

// OnRetry sets a function that Receive calls with the error when a fetch fails and will be retried. The function is
// called only for the first failure of each outage.
func OnRetry(notify func(error)) ReceiveOption { return func(r *receiver) { r.onRetry = notify } }

const (
	fetchWait = 30 * time.Second
	// fetchWork is about how long the handler should need for the messages of one fetch. So a slow handler fetches few
	// messages, and several workers share an inbox evenly.
	fetchWork = 100 * time.Millisecond
	// A fetch returns up to fetchBytes of payloads, plus one more message.
	// mostFetchBytes limits the whole answer, with the messages' other fields.
	fetchBytes, mostFetchBytes = 4 << 20, 256 << 20
	// maxReporters is how many earlier fetches may still be reporting results while the
	// next fetch runs.
	maxReporters = 4
)

// A receiver holds the settings of one call of [Client.Receive].
type receiver struct {
	inbox
	max        int
	untilEmpty bool
	onRetry    func(error)
}

// Receive fetches messages from an inbox, and gives them to a handler one at a time. To handle several messages at
// once, call Receive from several goroutines. An empty destination means the relay's only inbox. The client must use
// the token that is configured for that destination.
//
// Receive extends the leases while the handler runs, and keeps retrying while the relay is unreachable. When ctx ends,
// Receive reports the results of the handled messages, gives the unhandled messages back to the inbox, and returns
// ctx's error. A message may be delivered again if its worker dies, or cannot reach the relay for longer than a lease.
func (c *Client) Receive(ctx context.Context, destination string, handle Handler, options ...ReceiveOption) error {
	r := receiver{inbox: inbox{c, destination, time.Minute}, max: 500, onRetry: func(error) {}}
	for _, option := range options {
		option(&r)
	}
	if r.max < 1 || r.lease < time.Millisecond {
		return fmt.Errorf("%w: WithMax needs at least 1, and WithLease at least a millisecond", ErrInvalid)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(c.open, func() { stop(ErrClosed) })()

	var reporters errgroup.Group
	reporters.SetLimit(maxReporters)
	// Wait until all acks and nacks are sent before returning, even if the handler panics.
	defer func() { _ = reporters.Wait() }()
	size := 1
	reporting := false
	for {
		deliveries, err := r.fetch(ctx, size)
		if len(deliveries) == 0 {
			// Nothing was fetched. Wait until the acks and nacks in progress are sent, because an ack may make the next
			// message with the same key available.
			err = cmp.Or(reporters.Wait(), context.Cause(ctx), err)
			if err != nil || (r.untilEmpty && !reporting) {
				return err
			}
			reporting = false
			continue
		}

		rep := &reporter{
			inbox:      r.inbox,
			deliveries: deliveries,
			handled:    make(chan struct{}),
			results:    make([]error, 0, len(deliveries)),
		}
		began := time.Now()
		reporters.Go(func() (err error) {
			err = rep.run(ctx)
			if err != nil {
				err = fmt.Errorf("cannot report on fetched messages, so they may come again: %w", err)
				stop(err)
			}
			return err
		})
		rep.handle(ctx, handle)
		reporting = true
		size = r.nextSize(size, len(deliveries), time.Since(began))
		if len(deliveries) == 1 {
			// If a message was fetched alone and its lease expires, the relay counts a failed attempt. So wait until
			// this message's result is reported before handling the next message, which might crash this process. The
			// error can be ignored here, because a failed report also cancels ctx.
			_ = reporters.Wait()
		}
	}
}

// nextSize returns how many messages to fetch next: as many as the handler can process in fetchWork (100 ms) at its
// latest speed, but at most four times lastSize. For example, if 10 messages took 50 ms, it returns 20.
func (r *receiver) nextSize(lastSize, handled int, took time.Duration) int {
	fitting := int64(handled) * int64(fetchWork) / max(int64(took), 1)
	return int(min(int64(r.max), 4*int64(lastSize), max(1, fitting)))
}

func (r *receiver) fetch(ctx context.Context, size int) (deliveries []Delivery, err error) {
	wait := fetchWait
	notified := false
	if r.untilEmpty {
		wait = 0
	}
	var answer []byte
	attempt := func() (o outcome) {
		fields := map[string]any{"max": size, "wait": wait.String(), "lease": r.lease.String()}
		answer, o = r.call(ctx, "fetch", fields, request{
			accept:    envelope.FetchedType,
			wait:      wait,
			bytes:     min(size<<10, fetchBytes),
			mostBytes: mostFetchBytes,
		})
		if errors.Is(o.err, ErrUnavailable) && !notified && !r.untilEmpty {
			r.onRetry(o.err)
			notified = true
		}
		return o
	}
	if r.untilEmpty {
		err = attempt().err
	} else {
		err = r.client.retry(ctx, attempt)
	}
	if err != nil {
		return nil, err
	}
	return parseDeliveries(answer)
}
