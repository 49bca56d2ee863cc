package queue

import (
	"context"
	"math"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// A Form is how a batch holds its messages.
type Form uint8

// The forms.
const (
	Blocks  Form = iota // for another relay
	Records             // for a sink that takes batches
	Items               // for one that takes single messages
	counted             // only their number
)

// A Read says what to read of a queue.
type Read struct {
	From         Cursor
	To           uint64
	Bytes, Count int
	Form         Form
	Lane         uint64 // of the marks

	Table    routing.Table
	Verdicts *deduper.Verdicts // nil unless the destination is a sink
	// DeadLetter, if set, returns the dead letter that a record must become instead of being sent.
	DeadLetter func(position uint64) (parked.Message, bool)
	// Expired has the messages that have expired sent, for the relay that gets them to park.
	Expired bool
}

// A reader reads one batch. It changes nothing.
type reader struct {
	Read
	builder
	queue     *Queue
	rule      routing.Rule
	view      *View
	withdrawn *positions.Reader
	parkBytes int
	now       time.Time
	hashed    uint64 // End.SkipHash covers the positions before it
	unpacked  []envelope.Envelope
	scratch   envelope.Unpacker
	lane      uint64 // of the sources in run, which are not yet in the batch
	run       envelope.Run
}

// Read returns the next batch.
func (q *Queue) Read(ctx context.Context, read Read) (*Batch, error) {
	r := &reader{
		Read:      read,
		builder:   builder{maxBytes: read.Bytes, maxCount: read.Count},
		queue:     q,
		parkBytes: q.dir.MoveBytes(),
		view: q.view(
			q.Skipped().Reader(),
			read.Verdicts,
		),
		withdrawn: q.withdrawn().Reader(),
		now:       time.Now(),
		hashed:    read.From.Position,
	}
	r.End = read.From
	r.view.cursor = read.From.Position
	r.Batch.From = read.From
	if rule := read.Table.Find(q.name); rule != nil {
		r.rule = *rule
	}
	head := q.dir.Messages.Head()
	if read.Form != counted && read.From.Position < q.dir.Messages.First() && read.From.Position >= r.view.sentTo {
		if err := q.checkFront(read.From, head); err != nil {
			return nil, err
		}
	}
	buffers := &r.buffers
	if read.Form == Items { // they outlive their batch
		buffers = nil
	}
	for e, err := range q.scan(buffers, read.From.Place, read.To) {
		if err == nil {
			err = ctx.Err()
		}
		if err == nil {
			err = r.entry(e)
		}
		if err != nil {
			return nil, err
		}
		if r.Full {
			break
		}
	}
	if !r.Full { // any positions that are left are holes, or damaged
		r.End.Position = max(r.End.Position, read.To)
	}
	if r.End.Position == head.Position {
		r.End = q.cursorAt(r.End, head)
	}
	r.hashTo(r.End.Position)
	r.packLoose()
	r.addSource(routing.Source{})
	if r.sparse { // they hold mostly what was passed over, and Park may point into them
		r.buffers = journal.Buffers{}
	}
	return new(r.Batch), nil
}

// Measure returns the batch from a cursor to a position as if it had been sent, without its messages.
// Its mark is at that position, with a hash of zero if the epoch there is not known.
func (q *Queue) Measure(ctx context.Context, from Cursor, to uint64, verdicts *deduper.Verdicts) (*Batch, error) {
	b, err := q.Read(
		ctx,
		Read{From: from, To: to, Bytes: math.MaxInt, Count: math.MaxInt, Form: counted, Verdicts: verdicts},
	)
	if err == nil && b.Mark.Position != to { // the record before it is gone, or is another destination's
		b.Mark = (envelope.Mark{Position: to})
		if q.dir.Messages.Epochs().At(to-1) != 0 {
			b.Mark.Hash = q.dir.Messages.Epochs().At(to-1) + b.End.SkipHash
		}
	}
	return b, err
}

// checkFront reports damage if records that were still queued have gone with the journal's oldest segments.
func (q *Queue) checkFront(from Cursor, head journal.Head) error {
	j := q.dir.Messages
	before := q.total(head)
	to := head.Position
	for e, err := range j.Scan(from.Place, head.Position) {
		if err != nil {
			return err
		}
		if route := q.Route(e); route != nil {
			before = route.Before
			to = e.End().Position
			break
		}
	}
	passed := from.Routed + uint64(q.Skipped().Reader().Count(from.Position, to))
	if q.site != nil { // its cursor's count cannot tell: see drained
		q.mu.Lock()
		passed = q.progress.Finished.Count + q.tallies.skipped.Count
		q.mu.Unlock()
	}
	if before.Count > passed {
		j.ReportLostBefore()
	}
	return nil
}

// hashTo adds the skipped positions up to one to the skip hash. It goes by the set and not by the
// records, which may have been freed.
func (r *reader) hashTo(end uint64) {
	for position := range r.view.skipped.All(r.hashed, end) {
		if !r.withdrawn.Has(position) {
			r.End.SkipHash += positions.Hash(position)
		}
	}
	r.hashed = max(r.hashed, end)
}

// markAfter returns the mark after a record. Its epoch vouches for the journal up to there, and the
// skip hash for which of those records were sent.
func (r *reader) markAfter(e *journal.Entry, position uint64) envelope.Mark {
	r.hashTo(position)
	return envelope.Mark{Lane: r.Lane, Position: position + 1, Hash: e.Epoch + r.End.SkipHash}
}

func (r *reader) entry(e *journal.Entry) (err error) {
	route := r.queue.Route(e)
	first := e.Place.Position
	end := e.End()
	r.sparse = r.sparse || route == nil || int(route.Tally.Count) < e.Count
	if route == nil || route.Tally.Count == 0 || r.view.noneQueued(first, end.Position) {
		r.sparse = true
		r.End.Place = end
		if end.Position > r.To {
			r.End.Place = journal.Place{Position: r.To}
		}
		return nil
	}
	if r.End.Position <= first {
		r.End.Place = e.Place
		r.End.Routed = route.Before.Count
		if end.Position <= r.To && r.whole(e, route) {
			return nil
		}
	}

	r.unpacked, err = r.unpack(e.Body)
	if err != nil {
		return err
	}
	meta := routing.MetaOf(e)
	lineages := routing.LineagesOf(e)
	for i := int(r.End.Position - first); i < len(r.unpacked); i++ {
		r.End.Place = e.Place
		r.End.Position += uint64(i)
		if r.End.Position == r.To {
			return nil
		}
		if !route.Has(i) {
			continue
		}
		r.record(e, meta, &lineages, i)
		if r.Full {
			return nil
		}
		r.End.Routed++
	}
	r.pass(e, route)
	return nil
}

// unpack opens a block in memory that lasts for as long as its messages are needed.
func (r *reader) unpack(block envelope.Block) ([]envelope.Envelope, error) {
	if r.memory == nil && (r.Form == Records || r.Form == Items) {
		r.memory = memories.Get()
		r.Records = r.memory.records
		r.Items = r.memory.items
	}
	switch {
	case r.sparse:
		return r.scratch.Unpack(block)
	case r.Form != Records:
		return block.Unpack(r.unpacked[:0])
	}
	return r.memory.unpacker.UnpackMore(block)
}

// pass moves the cursor to the end of an entry.
func (r *reader) pass(e *journal.Entry, route *journal.Route) {
	r.End.Place = e.End()
	r.End.Routed = route.Before.Count + route.Tally.Count
	if delayed := e.Route(r.queue.delayed); delayed != nil {
		r.End.Delayed = delayed.Before.Plus(delayed.Tally)
	}
	if own := e.Route(r.queue.name); own != nil && r.queue.site != nil {
		r.End.Addressed = own.Before.Plus(own.Tally)
	}
}

// whole deals with an entry without unpacking it, if it can.
func (r *reader) whole(e *journal.Entry, route *journal.Route) bool {
	end := e.End().Position
	switch {
	case len(route.Mask) > 0, r.Form != counted && !r.crossesAsItIs(e, route), !r.view.allQueued(e.Place.Position, end):
		return false
	case r.Form == counted:
		r.Batch.Count += e.Count
		new(routing.LineagesOf(e)).AddSources(&r.sources, route, nil)
	case !r.addBlock(e):
		return r.Full
	}
	r.Mark = r.markAfter(e, end-1)
	r.finished = r.finished.Plus(route.Tally)
	r.Positions = r.Positions.Add(e.Place.Position, end)
	r.pass(e, route)
	return true
}

// crossesAsItIs reports whether a block is for a relay, is worth sending as it is, and can hold nothing to park.
func (r *reader) crossesAsItIs(e *journal.Entry, route *journal.Route) bool {
	return r.Form == Blocks && r.DeadLetter == nil && !routing.MetaOf(e).Has(routing.Expiring) &&
		(r.queue.site != nil || route.Rule == r.rule.ID()) && envelope.Block(e.Body).Size() >= envelope.TightBytes
}

// record deals with the record at the cursor, the entry's i'th, unless the batch is full.
func (r *reader) record(e *journal.Entry, meta routing.Meta, lineages *routing.Lineages, i int) {
	m := &r.unpacked[i]
	position := r.End.Position
	switch state := r.view.State(position, meta); {
	case state == Duplicate && !r.view.finished(position):
		r.sparse = true
		r.finished = r.finished.Plus(routing.Tally(m))
		if r.Form == Items {
			r.Duplicates = append(r.Duplicates, Passed{position, routing.Tally(m), lineages.Source(i)})
		}
		r.addSource(lineages.Source(i))
		return
	case state != Queued:
		r.sparse = true
		return
	case r.Form == counted:
		r.Batch.Count++
	default:
		m.Lost = m.Lost || r.view.lost.Has(position)
		if as := r.disposition(e, meta, m, position); as != nil {
			r.Full = !r.Park.Empty() && r.Park.Bytes() >= r.parkBytes
			if !r.Full {
				r.Park.Park(position, m, lineages.At(i, r.rule.Sink), *as)
				r.sparse = true
				r.End.SkipHash += positions.Hash(position)
			}
			return
		}
		if !r.send(e, lineages, i) {
			return
		}
	}
	r.Mark = r.markAfter(e, position)
	r.finished = r.finished.Plus(routing.Tally(m))
	r.addSource(lineages.Source(i))
	if r.Form == Records {
		r.Records[len(r.Records)-1].Mark = r.Mark
	} else if r.Form != Items {
		r.Positions = r.Positions.Add(position, position+1)
	}
}

// addSource adds the source of a finished record. The zero one ends the present run.
func (r *reader) addSource(s routing.Source) {
	switch {
	case r.Form == Blocks || r.Form == Items:
	case s.Lane == r.lane && s.Position == r.run.End:
		r.run.End++
	default:
		if r.lane != 0 {
			r.sources.AddRun(r.lane, r.run)
		}
		r.lane = s.Lane
		r.run = envelope.Run{First: s.Position, End: s.Position + 1}
	}
}

func (r *reader) disposition(
	e *journal.Entry,
	meta routing.Meta,
	m *envelope.Envelope,
	position uint64,
) *parked.Message {
	if meta.Has(routing.Dead) {
		return new(DeadLetter(routing.DeadOf(e)))
	}
	c := circumstances{
		now: r.now, stored: e.Time, served: meta.Has(routing.Served), verdict: r.view.verdicts.Of(position),
		sink: r.rule.Sink, taken: r.queue.site != nil || r.rule.Takes(m.Topic), sendsExpired: r.Expired,
	}
	c.routed = c.taken || r.Table.Takes(m.Topic)
	if as := dispose(m, &c); as != nil || r.DeadLetter == nil {
		return as
	}
	if as, dies := r.DeadLetter(position); dies {
		return new(as)
	}
	return nil
}

// send adds the entry's i'th message to the batch, and reports whether that had room.
func (r *reader) send(e *journal.Entry, lineages *routing.Lineages, i int) bool {
	m := &r.unpacked[i]
	position := r.End.Position
	size, ok := r.admit(e, m)
	if !ok {
		return false
	}
	expected := func() int { // going by this entry's records
		return int(
			min(r.To-position, uint64(min(r.maxCount, r.maxBytes/max(envelope.Block(e.Body).Size()/e.Count, 1)+16))),
		)
	}
	switch r.Form {
	case Records:
		if r.Records == nil {
			r.Records = make([]envelope.Record, 0, expected())
		}
		r.Records = append(r.Records, envelope.Record{})
		r.Records[len(r.Records)-1].Envelope = *m
	case Items:
		if r.Items == nil {
			r.Items = make([]Item, 0, expected())
		}
		r.Items = append(r.Items, Item{})
		item := &r.Items[len(r.Items)-1]
		item.Envelope = *m
		item.Lineage = lineages.At(i, true)
		item.At = r.End
		item.Accepted = e.Time
		item.Attempts = r.view.Attempts(position)
	default:
		if r.loose == nil {
			r.loose = make([]envelope.Envelope, 0, min(expected(), usualBlockCount))
		}
		r.addLoose(m, size)
	}
	return true
}

// Freed reports whether any of the destination's records in [from, to) may have been freed.
func (q *Queue) Freed(from, to uint64) (bool, error) {
	j := q.dir.Messages
	for _, s := range j.Segments() {
		if s.End <= from || s.First >= to {
			continue
		}
		if summary, err := j.Summary(s); err != nil || summary.Routes[q.name].FreedTo > from {
			return err == nil, err
		}
	}
	return from < j.First(), nil
}
