package delivery

import (
	"context"
	"fmt"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/sink/inbox"
)

// A fetch whose wait is over waits this much longer for messages that are stored but not yet read, so
// that one with no wait finds what was accepted before it.
const (
	fillGrace = time.Second
	fillEvery = 5 * time.Millisecond
)

// atInbox runs fn on the loop, with a destination's inbox.
func (e *Engine) atInbox(ctx context.Context, name string, fn func(*inboxDriver)) (err error) {
	if stopped := e.on(ctx, "inbox", func() {
		d := e.destinations.find(name)
		if d == nil || !d.spec.traits().Fetched {
			err = fmt.Errorf("%w: no inbox is named %.80q", api.ErrNotFound, name)
		} else if in, ok := d.calls.(*inboxDriver); ok && !in.draining {
			fn(in)
		} else {
			err = errInboxClosed
		}
	}); stopped != nil {
		return stopped
	}
	return err
}

// Fetch leases messages of an inbox, waiting for the first if need be. It may return some although ctx has ended.
func (e *Engine) Fetch(ctx context.Context, destination string, request inbox.Fetch) ([]inbox.Message, error) {
	f := &fetch{Fetch: request, done: make(chan struct{})}
	var at *inboxDriver
	if err := e.atInbox(ctx, destination, func(in *inboxDriver) { at = in; in.addFetch(f) }); err != nil {
		return nil, err
	}
	latest := time.Now().Add(f.Wait + fillGrace)
	for wait := f.Wait; ; wait = fillEvery {
		select {
		case <-f.done:
			return f.messages, f.err
		case <-ctx.Done():
		case <-time.After(wait):
		}
		if err := e.on(context.WithoutCancel(ctx), "inbox", func() {
			if ctx.Err() != nil || time.Now().After(latest) || !at.filling() {
				at.dispatch()
				at.endFetch(f, nil)
			}
		}); err != nil {
			return nil, err
		}
	}
}

// Answer applies a worker's answer to its leases, and returns how many it changed once that is synced.
func (e *Engine) Answer(ctx context.Context, destination string, request inbox.Answer) (int, error) {
	a := &answer{Answer: request, done: make(chan struct{})}
	if err := e.atInbox(ctx, destination, func(in *inboxDriver) {
		in.answers = append(in.answers, a)
		in.wake.Notify()
	}); err != nil {
		return 0, err
	}
	select {
	case <-a.done:
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if a.err == nil && a.Verb == inbox.Ack { // even if it changed nothing: it may repeat one whose sync failed
		return a.count, e.Dir.Messages.Sync()
	}
	return a.count, a.err
}
