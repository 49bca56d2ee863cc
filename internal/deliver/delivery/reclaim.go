package delivery

import (
	"context"
	"slices"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/deliver/gate"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/loop"
)

const (
	// silentAfter is the silence after which the group may soon take this node's claims over.
	silentAfter = dedupe.Silence * 5 / 6
)

var reclaiming = &gate.Obstacle{
	Detail:   "dedupe: this node has been silent",
	Cause:    "This node has not reached dedupe's Redis for about a minute, so another node of its group may have taken its messages over.",
	NextStep: "Messages are kept. Relay checks its claims as soon as Redis answers, and then goes on.",
}

// alive says that the group has heard from this node, or that it has no claim that matters.
func (d *dedupeDriver) alive() {
	d.aliveAt = time.Now()
	if d.aliveAt.Sub(d.notedAt) >= aliveEvery && d.claimsAny() {
		d.notedAt = d.aliveAt
		d.Dir.Messages.SetNote(notekey.Alive, wire.Uints(nil, uint64(d.aliveAt.UnixMilli())))
	}
}

// claimsAny reports whether a sink may have an undelivered message that dedupe has let through.
func (d *dedupeDriver) claimsAny() bool {
	return slices.ContainsFunc(d.sinks(), func(q *queue.Queue) bool {
		c := q.Counts()
		claimed := q.Cursor().Position < d.Deduped.Place.Position || q.RequeuedAhead()
		return c.Parked.Pending() > 0 || (c.Queued.Count > 0 && claimed)
	})
}

// watchSilence holds the sinks back once the node has been silent for too long, and reports whether they are.
func (d *dedupeDriver) watchSilence() bool {
	if d.aliveAt.IsZero() {
		d.aliveAt = time.UnixMilli(int64(new(wire.Reader{Rest: d.Dir.Messages.Note(notekey.Alive)}).Uint()))
	}
	if !d.silent && !d.claimsAny() {
		d.aliveAt = time.Now()
	}
	d.silent = d.silent || time.Since(d.aliveAt).Abs() >= silentAfter
	if d.silent {
		d.obstructSinks(reclaiming)
	}
	return d.silent
}

func (d *dedupeDriver) obstructSinks(obstacle *gate.Obstacle) {
	for _, destination := range d.destinations.sinks() {
		destination.Gate.SetObstacle(obstacle)
	}
}

// reclaim has a node that has been silent check its undelivered claims again before it delivers.
func (e *Engine) reclaim(t *loop.Task) {
	for pause := time.Duration(0); t.Sleep(pause) == nil; {
		pause = time.Second
		if !e.dedupe.watchSilence() {
			continue
		}
		if err := e.Chore(t, e.Deduper.Reach); err != nil {
			e.dedupe.report(err)
		} else if e.Chore(t, e.checkClaims) != nil {
			pause = 5 * time.Second
		}
	}
}

func (e *Engine) checkClaims(ctx context.Context) (err error) {
	if err := e.operating.Acquire(ctx, 1); err != nil {
		return err
	}
	defer e.operating.Release(1)
	var sinks destinations
	defer func() { _ = e.On(ctx, "reclaim", e.resume) }()
	err = e.On(ctx, "reclaim", func() {
		sinks = e.destinations.sinks()
	})
	if err == nil {
		err = e.halt(ctx, sinks, func(*destination) bool { return true })
	}
	for i := 0; i < len(sinks) && err == nil; i++ {
		q := sinks[i].Queue
		err = e.Queues.Reclaim(ctx, q)
		if err == nil {
			err = e.Deduper.ContestRequeued(ctx, q.Name(), q.Cursor().Place)
		}
	}
	if err != nil {
		return err
	}
	return e.On(ctx, "reclaim", func() {
		for _, d := range sinks {
			d.Driver = nil
			d.leases = nil // and with them what they have read
			if position := d.Queue.Cursor().Position; position < e.Deduped.Place.Position {
				e.Deduped.Place = journal.Place{Position: position}
			}
		}
		e.dedupe.silent = false
		e.dedupe.aliveAt = time.Now()
		e.dedupe.report(nil)
		e.dedupe.obstructSinks(nil)
	})
}
