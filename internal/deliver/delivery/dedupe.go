package delivery

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/loop"
	"github.com/relay/relay/retry"
)

// A dedupeDriver passes each new journal record to the deduper, which decides whether the record is a duplicate. In a
// dedupe group, the driver also publishes how far this node has delivered (see group.go).
type dedupeDriver struct {
	node         *driver.Node
	destinations *destinations

	wake    loop.Signal
	next    *loop.Future[*deduper.Batch] // the batch that is being read ahead, if any
	failure error                        // why dedupe could not check the latest batch; nil if it could
	oldest  time.Time                    // when the first record of the latest batch was accepted
	asked   time.Time                    // when dedupe began work on the current batch; zero while it is idle

	// checkedTo is the position of dedupe's cursor. Unlike the other fields, it may be read outside the event loop.
	checkedTo atomic.Uint64

	// aliveAt is the later of two times: when this node last reached its dedupe group, and when it last had no claim
	// for an undelivered message.
	aliveAt time.Time
	notedAt time.Time // when aliveAt was last saved in the journal
	// silent is set if this node was out of contact with its dedupe group for too long. The sinks then send nothing
	// until their claims have been checked.
	silent bool
}

// sinks returns the queues of all sinks. Dedupe checks the messages of only these queues.
func (d *dedupeDriver) sinks() (sinks []*queue.Queue) {
	for _, destination := range d.destinations.sinks() {
		sinks = append(sinks, destination.Queue)
	}
	return sinks
}

// follow updates dedupe's cursor, its position in the journal, for the current set of sinks. If a new sink has a
// backlog, the cursor moves back, so that dedupe checks that backlog too.
func (d *dedupeDriver) follow() {
	cursors := map[string]uint64{}
	for _, q := range d.sinks() {
		cursors[q.Name()] = q.Cursor().Position
	}
	d.node.Deduped = d.node.Deduped.Follow(cursors, d.node.Head.Position)
	d.checkedTo.Store(d.node.Deduped.Place.Position)
}

// unclaimed returns a function that counts the stored records for which dedupe has yet to make a claim, so that storage
// can reserve room. The function is valid until the set of sinks changes. A record can still need a claim only if it
// lies after dedupe's cursor, and waits in the queue of some sink.
func (d *dedupeDriver) unclaimed() func() uint64 {
	sinks := d.sinks()
	return func() uint64 {
		head := d.node.Dir.Messages.Head().Position
		unchecked := head - min(head, d.checkedTo.Load())
		if unchecked == 0 {
			return 0
		}
		var waiting uint64
		for _, q := range sinks {
			queued, _ := q.Queued()
			waiting += queued.Count
		}
		return min(unchecked, waiting)
	}
}

// run is the task that asks dedupe, for each new record, whether the record is a duplicate.
func (d *dedupeDriver) run(t *loop.Task) {
	backoff := retry.Policy{Initial: 50 * time.Millisecond, Max: time.Second, Jitter: 0.2}
	failures := 0
	for t.Context().Err() == nil {
		d.follow()
		if d.node.Deduped.Place.Position >= d.node.Head.Position {
			d.report(nil)
			_ = d.wake.Wait(t, 0)
			continue
		}

		d.asked = time.Now()
		err := d.step(t)
		d.asked = time.Time{}
		if t.Context().Err() != nil {
			return
		}
		d.report(err)
		if err != nil {
			failures++
			_ = t.Sleep(backoff.Delay(failures, 0))
			continue
		}
		failures = 0
		d.destinations.wake()
	}
}

// step checks one batch of records for duplicates. If more records are waiting, it reads the next batch at the same
// time, to keep dedupe's store busy.
func (d *dedupeDriver) step(t *loop.Task) error {
	node := d.node
	reading := d.next
	d.next = nil
	if reading == nil {
		reading = d.read(t, node.Deduped)
	}
	b, err := reading.Await(t)
	if err != nil || !d.standsAt(b.From) {
		return err
	}
	d.oldest = b.Oldest
	if b.End.Position < node.Head.Position {
		d.next = d.read(t, deduper.Cursor{Place: b.End, Sinks: b.From.Sinks})
	}

	duplicates := node.Deduped.Duplicates
	next, err := loop.Submit(t.Context(), node.Chores, func(ctx context.Context) (deduper.Cursor, error) {
		return node.Deduper.Decide(ctx, b, duplicates)
	}).Await(t)
	switch {
	case err != nil:
		d.next = nil
	case d.standsAt(b.From):
		node.Deduped = next
	default: // A config reload moved dedupe's cursor during the call, so keep only the count of duplicates.
		node.Deduped.Duplicates = next.Duplicates
	}
	if node.Deduped.Duplicates != duplicates { // A duplicate may have ended for a producer that waits.
		node.Progressed.Notify()
	}
	return err
}

func (d *dedupeDriver) standsAt(c deduper.Cursor) bool {
	now := d.node.Deduped
	return c.Place.Position == now.Place.Position && slices.Equal(c.Sinks, now.Sinks)
}

func (d *dedupeDriver) read(t *loop.Task, from deduper.Cursor) *loop.Future[*deduper.Batch] {
	to := d.node.Head.Position
	return loop.Submit(t.Context(), d.node.Chores, func(context.Context) (*deduper.Batch, error) {
		return d.node.Deduper.Read(from, to)
	})
}

// report records the result of a call to dedupe's store. It logs when such calls start to fail, and when they work
// again.
func (d *dedupeDriver) report(err error) {
	if err != nil && d.failure == nil {
		d.node.Logger.Warn("dedupe is failing, so sinks wait", "error", err)
	} else if err == nil && d.failure != nil {
		d.node.Logger.Info("dedupe works again")
	}
	d.failure = err
}

func (d *dedupeDriver) describe() operate.Dedupe {
	node := d.node
	head := node.Dir.Messages.Head().Position
	return operate.Dedupe{
		Traits:     node.Dedupe.Traits(),
		Stats:      node.Dedupe.Stats(),
		Pending:    head - min(head, node.Deduped.Place.Position),
		Duplicates: node.Deduped.Duplicates,
		Err:        d.failure,
		Oldest:     d.oldest,
		Asked:      d.asked,
	}
}
