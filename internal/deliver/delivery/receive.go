package delivery

import (
	"context"

	"github.com/relay/relay/loop"
)

// receive keeps a site's streams open, except while its link is paused, has spent its budget, or has a
// send_when that does not hold.
func (l *link) receive(t *loop.Task) error {
	if !l.gate.Allows() {
		return l.wait(t, 0)
	}
	ctx, cancel := context.WithCancel(l.run.ctx)
	defer cancel()
	subscription := l.spec.Receive
	ping := l.heartbeat()
	took := func() {}
	if l.spending != nil {
		took = func() { l.Loop.Post("received", l.account) }
	}
	over := submitApart(loop.Lasting(ctx), l.outlet, func(ctx context.Context) (struct{}, error) {
		subscription.Run(ctx, ping, took)
		return struct{}{}, nil
	})
	for l.gate.Allows() && l.heartbeat() == ping && !l.run.halting && l.wait(t, 0) == nil {
		continue
	}
	cancel()
	_, _ = over.Await(t)
	return nil
}

// hurry ends the waits of a site's streams that have failed.
func (o *outlet) hurry() {
	if o.spec.Receive != nil {
		o.spec.Receive.Hurry()
	}
}
