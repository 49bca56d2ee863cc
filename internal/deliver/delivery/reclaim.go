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

// A dedupe group takes over the claims of a member that has been silent for dedupe.Silence. So a little before that,
// the member stops delivering. It goes on once it has checked which claims are still its own.
const silentAfter = dedupe.Silence * 5 / 6

var reclaiming = &gate.Obstacle{
	Detail: "dedupe: this node has been silent",
	Cause: "This node has not reached dedupe's Redis for about a minute, " +
		"so another node of its group may have taken its messages over.",
	NextStep: "Messages are kept. Relay checks its claims as soon as Redis answers, and then goes on.",
}

// noteAlive says that the group has just heard from this node. The note has that time, in Unix milliseconds.
func (d *dedupeDriver) noteAlive() {
	d.aliveAt = time.Now()
	if d.aliveAt.Sub(d.notedAt) >= aliveEvery && d.claimsAny() {
		d.notedAt = d.aliveAt
		d.node.Dir.Messages.SetNote(notekey.Alive, wire.Uints(nil, uint64(d.aliveAt.UnixMilli())))
	}
}

// claimsAny reports whether a sink may have an undelivered message that dedupe has let through.
func (d *dedupeDriver) claimsAny() bool {
	return slices.ContainsFunc(d.sinks(), func(q *queue.Queue) bool {
		c := q.Counts()
		claimed := q.Cursor().Position < d.node.Deduped.Place.Position || q.RequeuedAhead()
		return c.Parked.Pending() > 0 || (c.Queued.Count > 0 && claimed)
	})
}

// watchSilence shuts the sinks' gates once the node has been silent for too long. It reports whether they are shut.
func (d *dedupeDriver) watchSilence() bool {
	if d.aliveAt.IsZero() {
		note := wire.Reader{Rest: d.node.Dir.Messages.Note(notekey.Alive)}
		d.aliveAt = time.UnixMilli(int64(note.Uint()))
	}
	if !d.silent && !d.claimsAny() {
		d.aliveAt = time.Now()
	}
	d.silent = d.silent || time.Since(d.aliveAt).Abs() >= silentAfter
	if d.silent {
		d.setObstacle(reclaiming)
	}
	return d.silent
}

func (d *dedupeDriver) setObstacle(obstacle *gate.Obstacle) {
	for _, destination := range d.destinations.sinks() {
		destination.Gate.SetObstacle(obstacle)
	}
}

// reclaim is the task that has a node check its undelivered claims again after a silence.
func (e *Engine) reclaim(t *loop.Task) {
	for pause := time.Duration(0); t.Sleep(pause) == nil; {
		pause = time.Second
		if !e.dedupe.watchSilence() {
			continue
		}
		if err := e.node.Chore(t, e.node.Deduper.Reach); err != nil {
			e.dedupe.report(err)
		} else if e.node.Chore(t, e.checkClaims) != nil {
			pause = 5 * time.Second
		}
	}
}

// checkClaims halts the sinks, and has every undelivered message get a new verdict before it is sent.
func (e *Engine) checkClaims(ctx context.Context) error {
	node := e.node
	if err := e.operating.Acquire(ctx, 1); err != nil {
		return err
	}
	defer e.operating.Release(1)
	defer func() { _ = node.On(ctx, "reclaim", e.resume) }()

	var sinks destinations
	if err := node.On(ctx, "reclaim", func() { sinks = e.destinations.sinks() }); err != nil {
		return err
	}
	if err := e.halt(ctx, sinks, func(*destination) bool { return true }); err != nil {
		return err
	}
	for _, d := range sinks {
		if err := node.Queues.Reclaim(ctx, d.Queue); err != nil {
			return err
		}
		if err := node.Deduper.ContestRequeued(ctx, d.Name, d.Queue.Cursor().Place); err != nil {
			return err
		}
	}

	return node.On(ctx, "reclaim", func() {
		for _, d := range sinks {
			d.Save()
			// The drivers are dropped, because what they have read has its old verdicts.
			d.Driver = nil
			d.leases = nil
			if position := d.Queue.Cursor().Position; position < node.Deduped.Place.Position {
				node.Deduped.Place = journal.Place{Position: position}
			}
		}
		e.dedupe.silent = false
		e.dedupe.aliveAt = time.Now()
		e.dedupe.report(nil)
		e.dedupe.setObstacle(nil)
	})
}
