package lease

import (
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/loop"
)

// Yield implements driver.Yielder.
func (w *webhook) Yield(t *loop.Task) operate.UnderWay { return w.feed.yield(t) }

// Yield implements driver.Yielder.
func (in *inboxDriver) Yield(t *loop.Task) operate.UnderWay { return in.feed.yield(t) }

// yield stops new leases until the next review, stores the results of deliveries, and returns the leased messages.
func (f *feed) yield(t *loop.Task) operate.UnderWay {
	f.suspend(f.draining)
	f.finish(t, func() {})
	positions, refs := f.core.LeasedMessages()
	return operate.UnderWay{Positions: positions, Parked: refs}
}
