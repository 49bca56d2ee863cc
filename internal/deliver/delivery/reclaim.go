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

// silentAfter is how long this node may be out of contact with its dedupe group before it stops delivering. It is a
// little shorter than dedupe.Silence, after which other members may take over this node's claims. The node delivers
// again once it has checked which claims it still owns.
const silentAfter = dedupe.Silence * 5 / 6

var reclaiming = &gate.Obstacle{
	Detail: "dedupe: this node has been silent",
	Cause: "This node has not reached dedupe's Redis for about a minute, " +
		"so another node of its group may have taken its messages over.",
	NextStep: "Messages are kept. Relay checks its claims as soon as Redis answers, and then goes on.",
}

// noteAlive records that this node has just been in contact with its dedupe group. While the node has undelivered
// claims, it also saves that time in the journal, in Unix milliseconds, at most once per aliveEvery.
func (d *dedupeDriver) noteAlive() {
	d.aliveAt = time.Now()
	if d.aliveAt.Sub(d.notedAt) >= aliveEvery && d.claimsAny() {
		d.notedAt = d.aliveAt
		d.node.Dir.Messages.SetNote(notekey.Alive, wire.Uints(nil, uint64(d.aliveAt.UnixMilli())))
	}
}

// claimsAny reports whether this node may hold a claim for a message that a sink has not delivered yet.
func (d *dedupeDriver) claimsAny() bool {
	return slices.ContainsFunc(d.sinks(), func(q *queue.Queue) bool {
		c := q.Counts()
		claimed := q.Cursor().Position < d.node.Deduped.Place.Position || q.RequeuedAhead()
		return c.Parked.Pending() > 0 || (c.Queued.Count > 0 && claimed)
	})
}

// watchSilence stops all sinks from sending if this node has been out of contact with its dedupe group for silentAfter.
// It reports whether the sinks are stopped for that reason.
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

// reclaim is the task that runs after this node has been out of contact with its dedupe group for too long. Once
// dedupe's store answers again, the task checks whether the node still owns the claims of its undelivered messages.
func (e *Engine) reclaim(t *loop.Task) {
	check := func(ctx context.Context) error {
		return e.exclusively(ctx, "reclaim", func() error { return e.checkClaims(ctx) })
	}
	for pause := time.Duration(0); t.Sleep(pause) == nil; {
		pause = time.Second
		if !e.dedupe.watchSilence() {
			continue
		}
		if err := e.node.Chore(t, e.node.Deduper.Reach); err != nil {
			e.dedupe.report(err)
		} else if e.node.Chore(t, check) != nil {
			pause = 5 * time.Second
		}
	}
}

// checkClaims stops the sinks, and makes dedupe decide again, for every undelivered message, whether it is a duplicate.
// No message is sent before that new decision.
func (e *Engine) checkClaims(ctx context.Context) error {
	node := e.node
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
			// Drop the drivers, because the messages in their memory still carry dedupe's old decisions.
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
