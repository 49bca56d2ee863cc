package fleet

import (
	"context"

	"github.com/relay/relay/internal/deliver/delivery/batch"
	"github.com/relay/relay/internal/deliver/sites"
	"github.com/relay/relay/loop"
)

// advanceState brings the values of `keep: state` up to date. It wakes the connected sites if a value has ended, so
// that a site that cannot send does not keep that value's record.
func (f *Fleet) advanceState(t *loop.Task) error {
	set := f.sites.State()
	if set == nil {
		return nil
	}
	var err error
	if f.sites.StateBehind(f.dest.Node.Head.Position) {
		err = f.dest.Tasks.Do(t, f.sites.AdvanceState)
	}
	if ends := set.Progress().Ends; ends != f.ends {
		f.ends = ends
		for _, c := range f.connected {
			if c.site.NeedsPrune(0) {
				c.dest.Tasks.Wake.Notify()
			}
		}
	}
	return err
}

// pruneAbsent removes the values that have ended from a disconnected site's queue.
func (f *Fleet) pruneAbsent(t *loop.Task, s *sites.Site) error {
	if !f.mayWorkOn(s) || !s.NeedsPrune(0) {
		return nil
	}
	return f.workOn(t, s, func(ctx context.Context) error {
		_, err := s.Prune(ctx, 0)
		return err
	})
}

// fill queues the current values that the site lacks, if it lacks any. It reports whether it changed the queue.
func (c *connected) fill(t *loop.Task, sender *batch.Sender) (changed bool, err error) {
	if sender.UnderWay() || !c.site.NeedsFill() {
		return false, nil
	}
	if c.site.WasFilled() {
		// Only the site's mark on the old lane shows whether it was restored from a backup. So look at that mark first,
		// and keep the lane unless there are values to send.
		if !sender.Core().SawMark() {
			return false, nil
		}
		if err := c.dest.Tasks.Complete(t, c.site.FillIfComplete); err != nil || !c.site.NeedsFill() {
			return true, err
		}
	}
	sender.Core().NewLane() // The values lie before the site's mark on the old lane.
	if err := c.dest.Tasks.Complete(t, c.site.Fill); err != nil {
		return true, err
	}
	// Ignore an error, because sending must go on when the disk is full. After a crash, the site is filled again.
	_ = sender.SyncLane(t)
	return true, nil
}

// prune removes the values that have ended from the site's queue, and lets the link read the records that it has
// checked. It reports whether it changed the queue.
func (c *connected) prune(t *loop.Task, sender *batch.Sender) (changed bool, err error) {
	fleet := c.fleet.sites
	head := c.dest.Node.Head.Position
	sent := sender.SentTo()
	queued, _ := c.dest.Queue.Queued()
	if queued.Count > 0 && (fleet.StateBehind(head) || c.site.NeedsPrune(sent)) {
		err = c.dest.Tasks.Complete(t, func(ctx context.Context) error {
			err := fleet.AdvanceState(ctx)
			if err == nil && c.site.NeedsPrune(sent) {
				changed, err = c.site.Prune(ctx, sent)
			}
			return err
		})
	}
	if err == nil {
		c.prunedTo = head
	}
	return changed, err
}

// LostData makes the site get all the current values again. It implements link.Source.
func (c *connected) LostData() { c.site.LostData() }
