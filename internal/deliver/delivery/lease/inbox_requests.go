package lease

import (
	"cmp"
	"context"
	"time"

	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/sink/inbox"
)

// When the time that a worker's fetch asked to wait has passed, the fetch waits up to fillGrace longer if stored
// messages are still being loaded. It checks at the interval fillEvery. So even a fetch with a zero wait finds the
// messages that were accepted before it.
const (
	fillGrace = time.Second
	fillEvery = 5 * time.Millisecond
)

// A Finder returns the driver of the inbox that a request names. The driver is nil while it is being replaced. A Finder
// is called on the event loop.
type Finder func() (Driver, error)

// atInbox runs fn on the event loop, with the inbox that find returns.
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

// Fetch leases messages from an inbox. If no message is ready, it waits for one, for up to request.Wait. It may return
// messages even if ctx has ended.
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

// Answer applies a worker's ack, nack or extend request to the leases that the request names. It returns how many
// leases it changed. For an ack, it returns only after the change is synced to disk.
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
	// Sync even if the ack changed nothing: it may be the retry of an earlier ack whose sync failed.
	if a.err == nil && a.request.Verb == inbox.Ack {
		return a.count, node.Dir.Messages.Sync()
	}
	return a.count, a.err
}
