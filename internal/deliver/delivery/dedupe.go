package delivery

import (
	"context"
	"slices"
	"time"

	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/loop"
	"github.com/relay/relay/retry"
)

const (
	publishEvery = 100 * time.Millisecond // at most, while messages are being delivered
	aliveEvery   = 10 * time.Second       // at least, while any are not
)

// A dedupeDriver keeps the deduper's cursor at the journal's head, and publishes the watermarks.
type dedupeDriver struct {
	*driver.Node
	destinations *destinations

	wake    loop.Signal
	next    *loop.Future[*deduper.Batch]
	failure error
	oldest  time.Time // when the first record of the latest batch was accepted
	asked   time.Time // when the present batch began; zero if there is none

	aliveAt, notedAt time.Time
	silent           bool // for so long that the sinks wait for a check of their claims
}

func (d *dedupeDriver) sinks() (sinks []*queue.Queue) {
	for _, destination := range d.destinations.sinks() {
		sinks = append(sinks, destination.Queue)
	}
	return sinks
}

// follow makes the cursor stand for the sinks that there are now.
func (d *dedupeDriver) follow() {
	cursors := map[string]uint64{}
	for _, q := range d.sinks() {
		cursors[q.Name()] = q.Cursor().Position
	}
	d.Deduped = d.Deduped.Follow(cursors, d.Head.Position)
}

func (d *dedupeDriver) run(t *loop.Task) {
	backoff := retry.Policy{Initial: 50 * time.Millisecond, Max: time.Second, Jitter: 0.2}
	failures := 0
	for t.Context().Err() == nil {
		d.follow()
		if d.Deduped.Place.Position >= d.Head.Position {
			d.report(nil)
			_ = d.wake.Wait(t, 0)
			continue
		}
		d.asked = time.Now()
		err := d.step(t)
		d.asked = (time.Time{})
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

// step decides one batch. Under a backlog it has the next one read meanwhile, to keep the store busy.
func (d *dedupeDriver) step(t *loop.Task) error {
	reading := d.next
	d.next = nil
	if reading == nil {
		reading = d.read(t, d.Deduped)
	}
	b, err := reading.Await(t)
	if err != nil || !d.standsAt(b.From) {
		return err
	}
	d.oldest = b.Oldest
	if b.End.Position < d.Head.Position {
		d.next = d.read(t, deduper.Cursor{Place: b.End, Sinks: b.From.Sinks})
	}
	duplicates := d.Deduped.Duplicates
	next, err := loop.Submit(t.Context(), d.Chores, func(ctx context.Context) (deduper.Cursor, error) {
		return d.Deduper.Decide(ctx, b, duplicates)
	}).Await(t)
	switch {
	case err != nil:
		d.next = nil
	case d.standsAt(b.From):
		d.Deduped = next
	default: // a reload has moved the cursor
		d.Deduped.Duplicates = next.Duplicates
	}
	return err
}

func (d *dedupeDriver) standsAt(c deduper.Cursor) bool {
	return c.Place.Position == d.Deduped.Place.Position && slices.Equal(c.Sinks, d.Deduped.Sinks)
}

func (d *dedupeDriver) read(t *loop.Task, from deduper.Cursor) *loop.Future[*deduper.Batch] {
	to := d.Head.Position
	return loop.Submit(
		t.Context(),
		d.Chores,
		func(context.Context) (*deduper.Batch, error) { return d.Deduper.Read(from, to) },
	)
}

func (d *dedupeDriver) report(err error) {
	if err != nil && d.failure == nil {
		d.Logger.Warn("dedupe is failing, so sinks wait", "error", err)
	} else if err == nil && d.failure != nil {
		d.Logger.Info("dedupe works again")
	}
	d.failure = err
}

func (d *dedupeDriver) describe() operate.Dedupe {
	head := d.Dir.Messages.Head().Position
	return operate.Dedupe{
		Traits: d.Dedupe.Traits(), Stats: d.Dedupe.Stats(), Pending: head - min(head, d.Deduped.Place.Position),
		Duplicates: d.Deduped.Duplicates, Err: d.failure, Oldest: d.oldest, Asked: d.asked,
	}
}

func (d *dedupeDriver) publish(t *loop.Task) {
	var published deduper.Watermarks
	var at time.Time
	for t.Context().Err() == nil {
		if len(d.sinks()) == 0 {
			_ = d.Progressed.Wait(t, aliveEvery)
			continue
		}
		w := d.watermarks(t).After(published)
		switch overdue := !w.Covers(d.Head.Position) && time.Since(at) >= aliveEvery; {
		case overdue || !w.Equal(published):
			pause := driver.TroubleRetry
			last := published
			if d.Chore(
				t,
				func(ctx context.Context) error { return d.Deduper.Publish(ctx, w, last, d.Dir.ClaimsInDoubt()) },
			) == nil {
				published = w
				at = time.Now()
				pause = publishEvery
				d.alive()
			}
			_ = t.Sleep(pause)
		case d.parksAny(): // each look reads the parked store
			_ = t.Sleep(queue.RecheckEvery / 4)
		default:
			_ = d.Progressed.Wait(t, aliveEvery)
		}
	}
}

func (d *dedupeDriver) parksAny() bool {
	return slices.ContainsFunc(d.sinks(), (*queue.Queue).ParksAny)
}

// watermarks returns where the node stands, or zeros if it cannot tell just now.
func (d *dedupeDriver) watermarks(t *loop.Task) deduper.Watermarks {
	requeues := d.Queues.Requeues()
	before := d.Head.Position
	var names []string
	for _, q := range d.sinks() {
		if q.RequeuedAhead() { // requeued messages have new positions but old claims
			return deduper.Watermarks{}
		}
		names = append(names, q.Name())
		before = min(before, q.Cursor().Position)
	}
	w := deduper.Watermarks{Own: before, Takeover: before}
	err := error(nil)
	if d.parksAny() {
		w, err = loop.Submit(t.Context(), d.Chores, func(ctx context.Context) (deduper.Watermarks, error) {
			return deduper.ReadWatermarks(ctx, d.Dir.Parked, names, before)
		}).Await(t)
	}
	if err != nil || d.Queues.Requeues() != requeues { // it may have missed one on its way
		return deduper.Watermarks{}
	}
	return w
}
