package lease

import (
	"cmp"
	"context"
	"time"

	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/sink/inbox"
)

// A fetch whose wait is over waits this much longer for messages that are stored but not yet read, so
// that one with no wait finds what was accepted before it.
const (
	fillGrace = time.Second
	fillEvery = 5 * time.Millisecond
)

// A Finder returns the driver that a request is for, which is nil while it is being replaced. It runs on the loop.
type Finder func() (Driver, error)

// atInbox runs fn on the loop, with the inbox that find returns.
func atInbox(ctx context.Context, node *driver.Node, find Finder, fn func(*inboxDriver)) error {
	var err error
	stopped := node.On(ctx, "inbox", func() {
		var found Driver
		found, err = find()
		if err != nil {
			return
		}
		in, ok := found.(*inboxDriver)
		if !ok || in.feed.draining {
			err = errInboxClosed
			return
		}
		fn(in)
	})
	return cmp.Or(stopped, err)
}

// Fetch leases messages of an inbox, waiting for the first if need be. It may return some although ctx has ended.
func Fetch(ctx context.Context, node *driver.Node, find Finder, request inbox.Fetch) ([]inbox.Message, error) {
	f := &fetch{request: request, done: make(chan struct{})}
	var at *inboxDriver
	err := atInbox(ctx, node, find, func(in *inboxDriver) {
		at = in
		in.addFetch(f)
	})
	if err != nil {
		return nil, err
	}
	latest := time.Now().Add(f.request.Wait + fillGrace)
	for wait := f.request.Wait; ; wait = fillEvery {
		select {
		case <-f.done:
			return f.messages, f.err
		case <-ctx.Done():
		case <-time.After(wait):
		}
		if err := node.On(context.WithoutCancel(ctx), "inbox", func() {
			if ctx.Err() != nil || time.Now().After(latest) || !at.filling() {
				at.serveFetches()
				at.endFetch(f, nil)
			}
		}); err != nil {
			return nil, err
		}
	}
}

// Answer applies a worker's answer to its leases, and returns how many it changed once that is synced.
func Answer(ctx context.Context, node *driver.Node, find Finder, request inbox.Answer) (int, error) {
	a := &answer{request: request, done: make(chan struct{})}
	if err := atInbox(ctx, node, find, func(in *inboxDriver) {
		in.answers = append(in.answers, a)
		in.dest.Tasks.Wake.Notify()
	}); err != nil {
		return 0, err
	}
	select {
	case <-a.done:
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if a.err == nil && a.request.Verb == inbox.Ack { // even if it changed nothing: it may repeat one whose sync failed
		return a.count, node.Dir.Messages.Sync()
	}
	return a.count, a.err
}
