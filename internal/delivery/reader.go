package delivery

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/parked"
	"github.com/relay/relay/internal/positions"
	"github.com/relay/relay/internal/routing"
)

const (
	// wholeBlockBytes is the size from which a block crosses the link as it is. Smaller ones
	// compress better together.
	wholeBlockBytes = 16 << 10
	// maxRawBytes bounds a batch's messages before compression, however well they compress.
	maxRawBytes = 64 << 20
	// maxLeavingBytes bounds the messages that one read holds in order to park them.
	maxLeavingBytes = 1 << 20
	// recordBytes is about what a message takes in memory beside its payload.
	recordBytes = 256
)

// A stretch is one read of a destination's line.
type stretch struct {
	from, end cursor // end stands once the messages are delivered and the leavers parked
	full      bool   // a limit ended it
	routed    journal.Tally
	repassed  journal.Tally // what it passed over because an earlier run had delivered it

	blocks  []envelope.Block  // for a relay
	records []envelope.Record // for a sink
	spots   []spot            // for a webhook: where each record is
	count   int
	size    int    // what counts against maxBytes
	first   uint64 // the position of the first message

	leavers exit

	oldest  time.Time // when the first message was accepted here
	sent    time.Time // when its origin accepted it
	expires time.Time // the earliest expiry, if any
}

// A spot is where a record lies in a stretch.
type spot struct {
	before   cursor
	repassed journal.Tally // the stretch's, up to here
	claim    uint64        // see claimPosition
}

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
	r.packLoose()
	s := r.stretch
	return &s, nil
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
	block, first, end := envelope.Block(e.Body), e.Place.Position, e.End()
	plain := !r.left.Any(first, end.Position) && first >= r.finished.through
	if r.skip {
		plain = plain && (!r.spec.isSink() || !r.verdicts.duplicate.Any(first, end.Position))
	} else {
		plain = plain && !r.spec.isSink() && r.doom == nil && len(route.Mask) == 0 && route.Rule == r.rule.ID() &&
			!routing.MetaOf(e).Has(routing.Expiring) && block.Size() >= wholeBlockBytes
	}
	if !plain {
		return false
	}
	if !r.skip {
		if r.size+len(block) > r.maxBytes || r.count+e.Count > r.maxCount || r.raw+block.Size() > maxRawBytes {
			if r.full = r.count > 0; r.full || e.Count > 1 {
				return r.full
			}
		}
		r.packLoose()
		r.begin(e, e.Time)
		if r.sparse {
			block = slices.Clone(block)
		}
		r.blocks, r.count, r.size, r.raw = append(r.blocks, block), r.count+e.Count, r.size+len(block), r.raw+block.Size()
	}
	r.pass(route.Tally)
	r.end.place, r.end.delivered = end, r.end.delivered+route.Tally.Count
	return true
}

func (r *reader) pass(t journal.Tally) {
	r.end.passed, r.routed = r.end.passed.Plus(t), r.routed.Plus(t)
}

func (r *reader) begin(e *journal.Entry, sent time.Time) {
	if r.count == 0 {
		r.first, r.oldest, r.sent = r.end.place.Position, e.Time, sent
	}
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

// fates returns what to park in place of a record that must leave the line, or nil.
func (r *reader) fates(e *journal.Entry, m *envelope.Envelope, position uint64, verdict dedupe.Verdict) []parked.Message {
	name := r.spec.Name
	var fate parked.Message
	switch {
	case verdict == dedupe.Conflict:
		fate = conflict(name)
	case verdict == dedupe.Contested:
		fate = parked.Message{Destination: name, State: parked.Contested, Wait: recheckEvery}
	case !r.rule.Takes(m.Topic):
		return r.reroute(e, m, position)
	case m.Expired(r.now):
		fate = expired(name)
	case r.spec.isSink() && r.delay(e, m) > 0:
		fate = parked.Message{Destination: name, State: parked.Delayed, Wait: r.delay(e, m)}
	case r.doom == nil:
		return nil
	default:
		var doomed bool
		if fate, doomed = r.doom(position); !doomed {
			return nil
		}
	}
	fate.Epoch, fate.Position = e.Epoch, claimPosition(e, position)
	return []parked.Message{fate}
}

// reroute hands a message that its destination no longer takes to those that have taken its topic
// since. If there are none, it is a dead letter.
func (r *reader) reroute(e *journal.Entry, m *envelope.Envelope, position uint64) (fates []parked.Message) {
	index := int(position - e.Place.Position)
	for _, rule := range r.engine.table() {
		if route := e.Route(rule.Destination); rule.Takes(m.Topic) && (route == nil || !route.Has(index)) {
			fate := parked.Message{Destination: rule.Destination, State: parked.Delayed, Position: claimPosition(e, position)}
			if rule.Sink {
				fate.Wait = r.delay(e, m)
			}
			fates = append(fates, fate)
		}
	}
	if fates == nil {
		fates = append(fates, deadLetter(r.spec.Name, api.Unrouted, "the destination does not take its topic"))
	}
	return fates
}

// delay returns what remains of a message's delay. A wrong clock, here or at the origin, cannot
// make that longer than the delay itself.
func (r *reader) delay(e *journal.Entry, m *envelope.Envelope) time.Duration {
	if m.Delay == 0 || routing.MetaOf(e).Has(routing.Served) {
		return 0
	}
	return max(0, m.Delay-max(0, r.now.Sub(m.Time), r.now.Sub(e.Time)))
}

func (r *reader) send(e *journal.Entry, m *envelope.Envelope, position uint64) {
	size := len(m.Data) + len(m.ID) + len(m.Key) + len(m.Path)
	for _, h := range m.Headers {
		size += len(h.Name) + len(h.Value)
	}
	if r.full = r.count > 0 && (r.size+size > r.maxBytes || r.count >= r.maxCount || r.raw+size > maxRawBytes); r.full {
		return
	}
	r.begin(e, m.Time)
	if expires := m.Time.Add(m.ExpiresIn); m.ExpiresIn > 0 && (r.expires.IsZero() || expires.Before(r.expires)) {
		r.expires = expires
	}
	if r.spec.Kind == Webhook {
		r.spots = append(r.spots, spot{r.end, r.repassed, claimPosition(e, position)})
	}
	r.count, r.size, r.raw = r.count+1, r.size+size, r.raw+size
	r.end.delivered++
	kept := *m
	if r.sparse {
		kept = m.Clone()
	}

	if r.spec.isSink() {
		if r.records == nil {
			r.records = make([]envelope.Record, 0, min(r.to-position, uint64(min(r.maxCount, r.maxBytes/size+16))))
		}
		r.records = append(r.records, envelope.Record{Envelope: kept, Mark: mark(r.lane, position+1, e.Epoch, r.end.skew)})
		return
	}
	if r.looseRaw+size > envelope.BlockBytes*7/8 || len(r.loose) == envelope.BlockCount { // the rest is for the heads
		r.packLoose()
	}
	r.loose, r.looseRaw = append(r.loose, kept), r.looseRaw+size
}

func (r *reader) packLoose() {
	for rest := r.loose; len(rest) > 0; {
		block, n := envelope.Pack(rest)
		r.blocks, r.size, rest = append(r.blocks, block), r.size+len(block), rest[n:]
	}
	r.loose, r.size, r.looseRaw = r.loose[:0], r.size-r.looseRaw, 0
}

// mark returns a lane's mark at a position. The epoch of the record before it vouches for the
// journal up to there, and the skew for which of those records were sent.
func mark(lane, position, epoch, skew uint64) envelope.Mark {
	return envelope.Mark{Lane: lane, Position: position, Hash: epoch + skew}
}

// mix spreads a position over 64 bits, so that sums over different sets differ.
func mix(position uint64) uint64 {
	x := (position + 1) * 0x9e3779b97f4a7c15
	x = (x ^ x>>32) * 0xd6e8feb86659fd93
	return x ^ x>>32
}

func conflict(destination string) parked.Message {
	return deadLetter(destination, api.Conflict, "an earlier message has the same id and other content")
}

func expired(destination string) parked.Message {
	return deadLetter(destination, api.Expired, "it expired before it was delivered")
}
