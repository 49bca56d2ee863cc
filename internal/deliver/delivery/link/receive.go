package link

import (
	"context"

	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/loop"
	"github.com/relay/relay/transport"
)

// wantedStreams returns the streams that this node, as a site, must keep open now, or nil.
//
// A site keeps no stream while the link has used up its budget, or has a send_when condition that is false. A used-up
// budget does not close the streams to unmetered addresses.
//
// While the link is paused, the site receives no messages. But it still keeps a stream for admin requests, if it allows
// them. Otherwise head office could pause a site, and then not resume it.
func (l *Link) wantedStreams() *transport.Subscription {
	spec := l.dest.Spec
	switch {
	case spec.Receive != nil && l.dest.Gate.Allows():
		return spec.Receive
	case spec.Standby != nil && l.dest.Gate.AllowsButForPause():
		return spec.Standby
	}
	return nil
}

// receive is one step of the task that keeps a site's streams open. The step ends when other streams are wanted.
func (l *Link) receive(t *loop.Task) error {
	dest := l.dest
	subscription := l.wantedStreams()
	if dest.Spec.Standby != nil {
		dest.Spec.Standby.Admin.SetOpen(subscription != nil)
	}
	if subscription == nil {
		return dest.Tasks.Wait(t, 0)
	}
	ctx, cancel := context.WithCancel(dest.Tasks.Context())
	defer cancel()
	heartbeat := dest.Heartbeat
	barred := l.budget.barred
	received := func() {}
	if l.budget.spending != nil {
		received = func() { dest.Node.Loop.Post("received", l.budget.count) }
	}
	over := driver.SubmitApart(loop.Lasting(ctx), dest, func(ctx context.Context) (struct{}, error) {
		subscription.Run(ctx, heartbeat, received)
		return struct{}{}, nil
	})

	// Start again when the budget bars or allows the metered addresses. That closes or opens the streams to them.
	unchanged := func() bool {
		return l.wantedStreams() == subscription && dest.Heartbeat == heartbeat && l.budget.barred == barred
	}
	for unchanged() && !dest.Tasks.Halting() {
		if dest.Tasks.Wait(t, 0) != nil {
			break
		}
	}
	cancel()
	_, _ = over.Await(t)
	return nil
}
