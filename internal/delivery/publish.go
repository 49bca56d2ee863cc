package delivery

import (
	"context"
	"math"
	"slices"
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

	maxExceptions = 1024
)

// A frontier is the positions before which this node has delivered all that it claimed, but for
// some that are parked.
//
// The first passes contested copies, or two nodes that each hold a copy of the other's claim would
// wait on each other for ever. So it cannot speak for a claim that such a copy takes over later.
// Those claims are made under the heir of the record's epoch, whose position passes no such copy.
type frontier struct {
	own, inherited uint64
	except         []uint64 // in order
}

// settled returns the position before which there is no exception, given one of f's own.
func (f frontier) settled(position uint64) uint64 {
	if len(f.except) > 0 {
		return min(position, f.except[0])
	}
	return position
}

func (f frontier) upTo(epoch, position uint64) dedupe.Progress {
	n, _ := slices.BinarySearch(f.except, position)
	return dedupe.Progress{Epoch: epoch, Position: position, Except: f.except[:n]}
}

// heir returns the name under which an epoch's contested copies take claims over.
func heir(epoch uint64) uint64 { return ^epoch }

// progress returns what the group has yet to hear, given the last frontier that it heard.
func (f frontier) progress(epochs journal.Epochs, published frontier) (progress []dedupe.Progress) {
	for _, epoch := range epochs {
		if epoch.End > published.settled(published.own) {
			progress = append(progress, f.upTo(epoch.ID, min(f.own, epoch.End)))
		}
		if epoch.End > published.settled(published.inherited) {
			progress = append(progress, f.upTo(heir(epoch.ID), min(f.inherited, epoch.End)))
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
		f := j.frontier(t)
		if f.own < published.own {
			f = published
		}
		f.inherited = max(f.inherited, published.inherited)
		moved := f.own != published.own || f.inherited != published.inherited || !slices.Equal(f.except, published.except)
		overdue := f.settled(f.inherited) < e.head.Position && time.Since(at) >= aliveEvery
		switch {
		case moved || overdue:
			pause := troubleRetry
			if j.tell(t, f.progress(e.journal.Epochs(), published)) == nil {
				published, at, pause = f, time.Now(), publishEvery
			}
			_ = t.Sleep(pause)
		case j.parksAny(): // each look reads the parked store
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

// frontier returns where the node stands.
func (j *judge) frontier(t *loop.Task) frontier {
	e, before := j.engine, j.passedTo()
	var holders []string
	for _, d := range e.destinations {
		if d.parked().Count[parked.Contested] > 0 {
			holders = append(holders, d.name)
		}
	}
	if !j.parksAny() {
		return frontier{own: before, inherited: before}
	}
	sinks, _ := j.sinks()
	returned := j.returns
	var f frontier
	err := e.chore(t, func(ctx context.Context) (err error) {
		ctx, cancel := context.WithTimeout(ctx, judgeTimeout)
		defer cancel()
		if f.own, f.except, err = exceptions(ctx, e.Parked, sinks, before); err == nil {
			f.inherited, err = firstContested(ctx, e.Parked, holders)
		}
		return err
	})
	if err != nil || j.returns != returned { // the read may have missed one that went back to the line
		return frontier{}
	}
	f.inherited = min(f.inherited, f.own)
	return f
}

func (j *judge) parksAny() bool {
	return slices.ContainsFunc(j.engine.destinations, func(d *destination) bool { return d.spec.isSink() && undelivered(d.parked()) > 0 })
}

// exceptions returns the claims before a position whose messages are parked. It moves the position
// back if they are too many, and to zero if the place of one is not known.
func exceptions(ctx context.Context, store *parked.Store, sinks []string, before uint64) (_ uint64, except []uint64, _ error) {
	for _, name := range sinks {
		claims, err := store.Unsettled(ctx, name, maxExceptions+1)
		if err != nil || (len(claims) > 0 && claims[0] == unknownClaim) {
			return 0, nil, err
		}
		for _, claim := range claims {
			except = append(except, claim-1)
		}
	}
	if slices.Sort(except); len(except) > maxExceptions {
		before = min(before, except[maxExceptions])
	}
	n, _ := slices.BinarySearch(except, before)
	return before, slices.Compact(except[:n]), nil
}

// firstContested returns the lowest position among some destinations' contested copies. Each
// destination parks them in order.
func firstContested(ctx context.Context, store *parked.Store, destinations []string) (uint64, error) {
	first := uint64(math.MaxUint64)
	for _, name := range destinations {
		for m, err := range store.Scan(ctx, 0, only(parked.Contested, name)) {
			if err != nil {
				return 0, err
			}
			first = min(first, m.Position-1)
			break
		}
	}
	return first, nil
}

// passedTo returns the position before which no record waits in a sink's line.
func (j *judge) passedTo() uint64 {
	position := j.engine.head.Position
	for _, d := range j.engine.destinations {
		if !d.spec.isSink() {
			continue
		}
		if d.releasing || d.cursor.place.Position < d.returnedTo { // old claims stand behind new records
			return 0
		}
		position = min(position, d.cursor.place.Position)
	}
	return position
}

const unknownClaim = 0

// claimPosition returns what a record is parked under: the position of its claim, plus one. One that
// came back to the line no longer knows where its claim is.
func claimPosition(e *journal.Entry, position uint64) uint64 {
	if routing.MetaOf(e).Has(routing.Returned) {
		return unknownClaim
	}
	return position + 1
}
