package delivery

import (
	"context"
	"slices"
	"time"

	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/loop"
)

// These intervals say how often a member of a dedupe group publishes its watermarks. Publishing also shows the other
// members that this node is alive.
const (
	publishEvery = 100 * time.Millisecond // the shortest interval, while messages are being delivered
	aliveEvery   = 10 * time.Second       // the longest interval, while any message is undelivered
)

// publish is the task that writes this node's watermarks to dedupe's store, where the other members of its group read
// them.
func (d *dedupeDriver) publish(t *loop.Task) {
	node := d.node
	var published deduper.Watermarks
	var publishedAt time.Time
	for t.Context().Err() == nil {
		if len(d.sinks()) == 0 {
			_ = node.Progressed.Wait(t, aliveEvery)
			continue
		}
		last := published
		w := d.watermarks(t).After(last)
		overdue := !w.Covers(node.Head.Position) && time.Since(publishedAt) >= aliveEvery
		switch {
		case overdue || !w.Equal(last):
			err := node.Chore(t, func(ctx context.Context) error {
				return node.Deduper.Publish(ctx, w, last, node.Dir.ClaimsInDoubt())
			})
			if err != nil {
				_ = t.Sleep(driver.TroubleRetry)
				continue
			}
			published = w
			publishedAt = time.Now()
			d.noteAlive()
			_ = t.Sleep(publishEvery)
		case d.parksAny(): // With parked messages, computing the watermarks reads the disk, so do it less often.
			_ = t.Sleep(queue.RecheckEvery / 4)
		default:
			_ = node.Progressed.Wait(t, aliveEvery)
		}
	}
}

// claimants returns the names of the destinations whose parked messages may hold claims. These are the sinks, and also
// the destinations that were removed from the config. A removed destination keeps its dead letters, which still count
// as undelivered.
func (d *dedupeDriver) claimants() []string {
	return slices.DeleteFunc(d.node.Dir.Parked.Destinations(), func(name string) bool {
		configured := d.destinations.find(routing.Owner(name))
		return configured != nil && configured.Spec.Traits().Forwards
	})
}

func (d *dedupeDriver) parksAny() bool {
	return slices.ContainsFunc(d.claimants(), func(name string) bool {
		s := d.node.Dir.Parked.Summary(name)
		return s.Pending()+s.Count[parked.Dead] > 0
	})
}

// watermarks returns how far the node has delivered, or zeros if that is not known just now.
func (d *dedupeDriver) watermarks(t *loop.Task) deduper.Watermarks {
	node := d.node
	requeues := node.Queues.Requeues()
	before := node.Head.Position
	for _, q := range d.sinks() {
		// Publish no progress while a requeued record is queued. Such a record has a new position, but its claim names
		// the old position. So the queue's cursor does not show which claims are delivered.
		if q.RequeuedAhead() {
			return deduper.Watermarks{}
		}
		before = min(before, q.Cursor().Position)
	}
	if !d.parksAny() && node.Queues.Requeues() == requeues {
		return deduper.DeliveredBefore(before)
	}

	names := d.claimants()
	w, err := loop.Submit(t.Context(), node.Chores, func(ctx context.Context) (deduper.Watermarks, error) {
		return deduper.ReadWatermarks(ctx, node.Dir.Parked, names, before)
	}).Await(t)
	// If a message was requeued during ReadWatermarks, the read may have missed that message, so the result is not
	// safe.
	if err != nil || node.Queues.Requeues() != requeues {
		return deduper.Watermarks{}
	}
	return w
}
