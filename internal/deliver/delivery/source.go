package delivery

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/relay/relay/internal/deliver/gate"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/receipts"
)

var awaitsSource = &gate.Obstacle{
	Detail: "it waits for a source",
	Cause: "Some of its messages came from a source, " +
		"and relay waits for the source's database to say whether another relay has taken over.",
	NextStep: "Messages are kept. Sending goes on once the database answers, or after the source's timeout.",
}

// Reached returns the journal position up to which the fastest destination or site has taken the messages of a topic.
// It returns zero if none takes the topic. It is safe for concurrent use, and never blocks.
func (e *Engine) Reached(topic string) (position uint64) {
	head := e.node.Dir.Messages.Head().Position
	consider := func(q *queue.Queue) {
		if queued, _ := q.Queued(); queued.Count == 0 {
			position = head
		}
		position = max(position, q.Cursor().Position)
	}
	for _, rule := range e.node.Intake.Table() {
		switch {
		case !rule.Takes(topic):
		case rule.Sites == nil:
			consider(e.node.Queues.Queue(rule.Destination))
		default:
			for _, site := range e.node.Roster.Fleet(rule.Destination).Sites() {
				if site.Wants(topic) {
					consider(site.Ledger().Queue())
				}
			}
		}
	}
	return position
}

// HoldBack stops the sending at each destination that has unsettled messages of a source's lane, until release is
// called. Other destinations go on. To send nothing at a start, call it before the first Configure. It never blocks.
func (e *Engine) HoldBack(lane uint64) (release func()) {
	e.node.Loop.Post("hold back", func() {
		e.heldLanes = append(e.heldLanes, lane)
		e.holdBack()
	})
	return sync.OnceFunc(func() {
		e.node.Loop.Post("hold back", func() {
			i := slices.Index(e.heldLanes, lane)
			e.heldLanes = slices.Delete(e.heldLanes, i, i+1)
			e.holdBack()
		})
	})
}

// holdBack tells each destination whether it has messages of a source's lane that must not be sent for now.
func (e *Engine) holdBack() {
	held := map[string]*gate.Obstacle{}
	for _, lane := range e.heldLanes {
		for name := range e.node.Dir.Receipts.Destinations(receipts.Part{Lane: lane}) {
			held[name] = awaitsSource
		}
	}
	for _, d := range e.destinations {
		d.Gate.SetHold(held[d.Name])
	}
}

// DropCopies removes every undelivered copy of the messages at the given positions of a source's lane. If at is nil, it
// takes the whole lane. The messages then read as lost, and dedupe lets them through when they are stored again. Once
// DropCopies has returned nil, none of the copies is sent again.
//
// An error or a crash can leave some of the copies. A key's later message could then be sent without its earlier one.
// So stop the sending of the lane's messages, with HoldBack, until a call has succeeded.
func (e *Engine) DropCopies(ctx context.Context, lane uint64, at *positions.Bitmap) error {
	part := receipts.Part{Lane: lane, Positions: at}
	if len(e.node.Dir.Receipts.Destinations(part)) == 0 {
		return nil
	}
	return e.exclusively(ctx, "drop copies", func() error {
		halted, err := e.haltWith(ctx, part)
		if err != nil {
			return err
		}
		s, err := e.snapshotOf(ctx, func() destinations { return e.destinations })
		if err != nil {
			return err
		}
		if len(s.Destinations) == 0 {
			return errors.New("cannot drop copies before the destinations are configured")
		}
		count, err := e.operator.Drop(ctx, s, part, halted)
		if count > 0 {
			e.node.Logger.Info("dropped copies of a source's messages", "copies", count)
		}
		return err
	})
}

// haltWith stops each destination at which any of the selected messages of a lane is unsettled, and returns their
// names. A message may move to another destination before its own has stopped, so haltWith looks again until it finds
// no new destination.
func (e *Engine) haltWith(ctx context.Context, part receipts.Part) (map[string]bool, error) {
	names := map[string]bool{}
	for {
		before := len(names)
		maps.Copy(names, e.node.Dir.Receipts.Destinations(part))
		if len(names) == before {
			return names, nil
		}
		if err := e.haltPicked(ctx, func(d *destination) bool { return names[d.Name] }); err != nil {
			return nil, err
		}
	}
}
