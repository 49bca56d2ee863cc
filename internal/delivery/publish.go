package delivery

import (
	"context"
	"math"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/parked"
	"github.com/relay/relay/internal/routing"
	"github.com/relay/relay/loop"
)

const (
	publishEvery = 100 * time.Millisecond // at most, while messages are being delivered
	aliveEvery   = 10 * time.Second       // at least, while any are not
)

// A frontier is the positions before which this node has delivered all that it claimed.
//
// The first passes contested copies, or two nodes that each hold a copy of the other's claim would
// wait on each other for ever. So it cannot speak for a claim that such a copy takes over later.
// Those claims are made under the heir of the record's epoch, whose position passes no such copy.
type frontier struct{ own, inherited uint64 }

// heir returns the name under which an epoch's contested copies take claims over.
func heir(epoch uint64) uint64 { return ^epoch }

// progress returns what the group has yet to hear, given the last frontier that it heard.
func (f frontier) progress(epochs journal.Epochs, published frontier) (progress []dedupe.Progress) {
	for _, epoch := range epochs {
		if epoch.End > published.own {
			progress = append(progress, dedupe.Progress{Epoch: epoch.ID, Position: min(f.own, epoch.End)})
		}
		if epoch.End > published.inherited {
			progress = append(progress, dedupe.Progress{Epoch: heir(epoch.ID), Position: min(f.inherited, epoch.End)})
		}
	}
	return progress
}

// publish tells the dedupe group how far this node has delivered what it claimed, and that it is
// alive. Other nodes hold their copies of those messages until they hear the one or miss the other.
func (j *judge) publish(t *loop.Task) {
	e := j.engine
	var published frontier
	var at time.Time
	for t.Context().Err() == nil {
		if sinks, _ := j.sinks(); len(sinks) == 0 {
			_ = e.progressed.Wait(t, aliveEvery)
			continue
		}
		f, contested := j.frontier(t)
		f = frontier{max(f.own, published.own), max(f.inherited, published.inherited)}
		overdue := f.inherited < e.head.Position && time.Since(at) >= aliveEvery
		switch {
		case f != published || overdue:
			pause := troubleRetry
			if j.tell(t, f.progress(e.journal.Epochs(), published)) == nil {
				published, at, pause = f, time.Now(), publishEvery
			}
			_ = t.Sleep(pause)
		case contested: // each look reads the parked store
			_ = t.Sleep(recheckEvery / 4)
		default:
			_ = e.progressed.Wait(t, aliveEvery)
		}
	}
}

func (j *judge) tell(t *loop.Task, progress []dedupe.Progress) error {
	return j.engine.chore(t, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, judgeTimeout)
		defer cancel()
		return j.engine.Dedupe.Publish(ctx, progress)
	})
}

// frontier returns where the node stands, and whether it holds contested copies.
func (j *judge) frontier(t *loop.Task) (f frontier, contested bool) {
	e, before := j.engine, j.deliveredTo()
	var holders []string
	for _, d := range e.destinations {
		if d.parked().Count[parked.Contested] > 0 {
			holders = append(holders, d.name)
		}
	}
	if holders == nil {
		return frontier{before, before}, false
	}
	first, _ := loop.Submit(t.Context(), e.chores, func(ctx context.Context) (uint64, error) {
		return firstContested(ctx, e.Parked, holders) // on an error zero, which promises nothing
	}).Await(t)
	// The read may miss a copy that was parked meanwhile, or one that went back to the line.
	after := j.deliveredTo()
	return frontier{after, min(before, first, after)}, true
}

// firstContested returns the lowest position among some destinations' contested copies. Each
// destination parks them in order.
func firstContested(ctx context.Context, store *parked.Store, destinations []string) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, judgeTimeout)
	defer cancel()
	first := uint64(math.MaxUint64)
	for _, name := range destinations {
		for m, err := range store.Scan(ctx, 0, only(parked.Contested, name)) {
			if err != nil {
				return 0, err
			}
			first = min(first, m.Position)
			break
		}
	}
	return first, nil
}

// deliveredTo returns the position before which no record waits for a sink, in the line or parked,
// unless it is contested.
func (j *judge) deliveredTo() uint64 {
	position := j.engine.head.Position
	for _, d := range j.engine.destinations {
		if !d.spec.isSink() {
			continue
		}
		if d.releasing || d.cursor.place.Position < d.returnedTo { // old claims stand behind new records
			return 0
		}
		position = min(position, d.cursor.place.Position)
		if s := d.parked(); s.HasLowest {
			position = min(position, s.Lowest)
		}
	}
	return position
}

// claimPosition returns a position no later than that of a record's claim, which it holds the
// frontier at if it is parked. One that came back to the line no longer knows where its claim is.
func claimPosition(e *journal.Entry, position uint64) uint64 {
	if routing.MetaOf(e).Has(routing.Returned) {
		return 0
	}
	return position
}
