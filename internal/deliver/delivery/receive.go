package delivery

import (
	"context"

	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/loop"
)

// receive keeps a site's streams open, except while its link is paused, has spent its budget, or has a
// send_when that does not hold.
func (l *link) receive(t *loop.Task) error {
	if !l.Gate.Allows() {
		return l.Tasks.Wait(t, 0)
	}
	ctx, cancel := context.WithCancel(l.Tasks.Context())
	defer cancel()
	subscription := l.Spec.Receive
	ping := l.heartbeat()
	took := func() {}
	if l.spending != nil {
		took = func() { l.Node.Loop.Post("received", l.account) }
	}
	over := driver.SubmitApart(loop.Lasting(ctx), l.Destination, func(ctx context.Context) (struct{}, error) {
		subscription.Run(ctx, ping, took)
		return struct{}{}, nil
	})
	for l.Gate.Allows() && l.heartbeat() == ping && !l.Tasks.Halting() && l.Tasks.Wait(t, 0) == nil {
		continue
	}
	cancel()
	_, _ = over.Await(t)
	return nil
}

// hurryStreams ends the waits of a site's streams that have failed.
func hurryStreams(spec *driver.Spec) {
	if spec.Receive != nil {
		spec.Receive.Hurry()
	}
}
