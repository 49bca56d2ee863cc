package delivery

import (
	"context"
	"math"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/parked"
	"github.com/relay/relay/internal/positions"
	"github.com/relay/relay/internal/routing"
)

const (
	// maxRawBytes bounds a batch's messages before compression, however well they compress.
	maxRawBytes = 64 << 20
	// maxLeavingBytes bounds the messages that one read holds in order to park them.
	maxLeavingBytes = 1 << 20
	// recordBytes is about what a message takes in memory beside its payload.
	recordBytes = 256
)

// A reader reads one stretch, off the loop. It changes nothing.
type reader struct {
	engine *Engine
	spec   *Spec
	rule   routing.Rule
	lane   uint64
	head   journal.Head
	to     uint64

	maxBytes, maxCount int
	skip               bool  // only move the cursor, as if the stretch had been sent
	finished           ahead // what to pass over as delivered

	// doom, if set, returns the dead letter that a record must become instead of being sent.
	doom func(position uint64) (parked.Message, bool)

	stretch
	now      time.Time
	left     *positions.View
	verdicts verdicts
	unpacked []envelope.Envelope
	loose    []envelope.Envelope // for a relay, and not yet in a block
	looseRaw int
	raw      int
	// sparse is set once anything has been passed over. What is kept is then copied, since it would
	// keep its neighbours in memory too.
	sparse bool
}

func (d *destination) newReader(from cursor, maxBytes, maxCount int) *reader {
	e := d.engine
	return &reader{
		engine: e, spec: d.spec, rule: routing.Rule{Topics: d.spec.Topics}, lane: d.lane, head: e.head, to: d.readable(),
		maxBytes: maxBytes, maxCount: maxCount, finished: d.ahead, stretch: stretch{from: from, end: from},
	}
}

// newSkipper returns a reader that only counts its way from a cursor to a position.
func (d *destination) newSkipper(from cursor, to uint64) *reader {
	r := d.newReader(from, math.MaxInt, math.MaxInt)
	r.skip, r.to = true, to
	return r
}

func (r *reader) read(ctx context.Context) (*stretch, error) {
	r.now, r.left, r.verdicts = time.Now(), r.engine.leftSet(r.spec.Name).View(), r.engine.judge.verdicts()
	for e, err := range r.engine.journal.Scan(r.from.place, r.to) {
		if err == nil {
			err = ctx.Err()
		}
		if err == nil {
			err = r.entry(e)
		}
		if err != nil {
			return nil, err
		}
		if r.full {
			break
		}
	}
	if !r.full && r.end.place.Position < r.to { // damaged or dropped
		r.end.place.Position = r.to
	}
	if r.end.place.Position == r.head.Position {
		r.end.passed = r.head.Totals[r.spec.Name]
	}
	if r.missedOldest() {
		r.engine.journal.ReportLostBefore()
	}
	r.packLoose()
	s := r.stretch
	return &s, nil
}

// missedOldest reports whether the read passed over records whose segments are gone from the
// journal's front. An earlier read may have stopped right at their end, without learning of them:
// from there, only a gap that no damage accounts for counts.
func (r *reader) missedOldest() bool {
	if unseen := r.end.passed.Minus(r.from.passed.Plus(r.routed)); unseen.Count == 0 || r.skip {
		return false
	}
	j, from := r.engine.journal, r.from.place.Position
	return from < j.First() || (from == j.First() && j.Damaged() == 0)
}

func (r *reader) entry(e *journal.Entry) (err error) {
	route, first, end := e.Route(r.spec.Name), e.Place.Position, e.End()
	r.sparse = r.sparse || route == nil || int(route.Tally.Count) < e.Count
	if route == nil || route.Tally.Count == 0 {
		r.end.place = end
		if end.Position > r.to {
			r.end.place = journal.Place{Position: r.to}
		}
		return nil
	}
	if r.end.place.Position <= first {
		r.end.place, r.end.passed = e.Place, route.Before
		if end.Position <= r.to && r.whole(e, route) {
			return nil
		}
	}

	if r.unpacked, err = envelope.Block(e.Body).Unpack(r.unpacked[:0]); err != nil {
		return err
	}
	for i := int(r.end.place.Position - first); i < len(r.unpacked); i++ {
		r.end.place = e.Place
		r.end.place.Position += uint64(i)
		if r.end.place.Position == r.to {
			return nil
		}
		if route.Has(i) {
			if r.record(e, &r.unpacked[i]); r.full {
				return nil
			}
		}
	}
	r.end.place = end
	return nil
}

// whole deals with an entry without unpacking it, if it can.
func (r *reader) whole(e *journal.Entry, route *journal.Route) bool {
	switch {
	case !r.skip && !r.crossesAsItIs(e, route), !r.untouched(e):
		return false
	case !r.skip && !r.sendBlock(e):
		return r.full
	}
	r.pass(route.Tally)
	r.end.place, r.end.delivered = e.End(), r.end.delivered+route.Tally.Count
	return true
}

// untouched reports whether none of an entry's records has left, been finished, or is a duplicate.
func (r *reader) untouched(e *journal.Entry) bool {
	first, end := e.Place.Position, e.End().Position
	if r.left.Any(first, end) || first < r.finished.through {
		return false
	}
	return !r.spec.isSink() || !r.verdicts.duplicate.Any(first, end)
}

// crossesAsItIs reports whether all of a block is for a relay, and none of it can need parking.
func (r *reader) crossesAsItIs(e *journal.Entry, route *journal.Route) bool {
	if r.spec.isSink() || r.doom != nil || routing.MetaOf(e).Has(routing.Expiring) {
		return false
	}
	return len(route.Mask) == 0 && route.Rule == r.rule.ID() && envelope.Block(e.Body).Size() >= envelope.TightBytes
}

func (r *reader) pass(t journal.Tally) {
	r.end.passed, r.routed = r.end.passed.Plus(t), r.routed.Plus(t)
}

// record deals with the record at the cursor, unless that would pass a limit.
func (r *reader) record(e *journal.Entry, m *envelope.Envelope) {
	position, tally := r.end.place.Position, routing.Tally(m)
	verdict := dedupe.Deliver
	if r.spec.isSink() {
		verdict = r.verdicts.of(position)
	}
	left := r.left.Has(position)
	switch {
	case left || verdict == dedupe.Duplicate:
		r.sparse = true
	case r.skip || r.finished.has(position):
		r.sparse, r.end.delivered, r.repassed = true, r.end.delivered+1, r.repassed.Plus(tally)
	default:
		if fates := r.fates(e, m, position, verdict); fates != nil {
			held := int(r.leavers.tally.Bytes) + recordBytes*len(r.leavers.positions)
			if r.full = held >= maxLeavingBytes; !r.full {
				r.leavers.leave(position, m, fates...)
			}
			left, r.sparse = true, true
		} else {
			r.send(e, m, position)
		}
	}
	if r.full {
		return
	}
	if r.pass(tally); left {
		r.end.left, r.end.skew = r.end.left.Plus(tally), r.end.skew+mix(position)
	}
}
