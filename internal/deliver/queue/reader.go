package queue

import (
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// A reader reads one batch from the journal. The end of the batch is the reader's current place, and advances as it
// reads.
type reader struct {
	read      Read
	batch     *Batch
	builder   builder
	routes    *Routes
	rule      routing.Rule
	view      *View
	withdrawn *positions.Reader
	parkBytes int // the limit on the bytes of the batch's records that must be parked
	now       time.Time

	hashedTo uint64              // the mark's hash already covers the parked and discarded records before this position
	unpacked []envelope.Envelope // the messages of the journal entry that is being read
	scratch  envelope.Unpacker

	// sourceLane and sourceRun collect the positions that the latest records had on their sender's lane, while those
	// are consecutive. They are later added to the batch as one range.
	sourceLane uint64
	sourceRun  envelope.Run
}

// entry reads the queue's records in one entry, until the batch is full.
func (r *reader) entry(e *journal.Entry) (err error) {
	b := r.batch
	route := r.routes.Of(e)
	first := e.Place.Position
	end := e.End()
	if route == nil || int(route.Tally.Count) < e.Count {
		r.builder.sparse = true
	}
	if route == nil || route.Tally.Count == 0 || r.view.noneQueued(first, end.Position) {
		r.builder.sparse = true
		b.End.Place = end
		if end.Position > r.read.To {
			b.End.Place = journal.Place{Position: r.read.To}
		}
		return nil
	}
	if b.End.Position <= first {
		b.End.Place = e.Place
		b.End.Routed = route.Before.Count
		if end.Position <= r.read.To && r.whole(e, route) {
			return nil
		}
	}

	r.unpacked, err = r.unpack(e.Body)
	if err != nil {
		return err
	}
	meta := routing.MetaOf(e)
	lineages := routing.LineagesOf(e)
	for i := int(b.End.Position - first); i < len(r.unpacked); i++ {
		b.End.Place = e.Place
		b.End.Position += uint64(i)
		if b.End.Position == r.read.To {
			return nil
		}
		if !route.Has(i) {
			continue
		}
		r.record(e, meta, &lineages, i)
		if b.Full {
			return nil
		}
		b.End.Routed++
	}
	r.pass(e, route)
	return nil
}

// finish completes the batch. head is the journal's end at the time when the read began.
func (r *reader) finish(head journal.Head) {
	b := r.batch
	// Any positions left before the read's end have no record: it was freed, or damaged.
	if !b.Full {
		b.End.Position = max(b.End.Position, r.read.To)
	}
	if b.End.Position == head.Position {
		b.End = r.routes.CursorAt(b.End, head)
	}
	r.hashTo(b.End.Position)
	r.builder.packLoose()
	r.addSource(routing.Source{})
	// If the read left records out, its buffers hold mostly unwanted bytes, and the records to park may point into
	// them. So do not keep the buffers for reuse.
	if r.builder.sparse && !r.read.Share { // Batch.share decides for a batch that shares its blocks.
		b.buffers = journal.Buffers{}
	}
}

// hashTo adds the positions of the parked and discarded records before end to the hash for the batch's mark. It uses
// the stored set of those positions, because the records themselves may have been freed.
func (r *reader) hashTo(end uint64) {
	for position := range r.view.skipped.All(r.hashedTo, end) {
		if !r.withdrawn.Has(position) {
			r.batch.End.SkipHash += positions.Hash(position)
		}
	}
	r.hashedTo = max(r.hashedTo, end)
}

// markAfter returns the mark that a receiver has after it takes the record at position. The mark's hash is the sum of
// two parts. The entry's epoch identifies the journal's contents up to that record. The second part identifies which of
// those records were parked or discarded, and so which were sent.
func (r *reader) markAfter(e *journal.Entry, position uint64) envelope.Mark {
	r.hashTo(position)
	return envelope.Mark{Lane: r.read.Lane, Position: position + 1, Hash: e.Epoch + r.batch.End.SkipHash}
}

// unpack decompresses a block and returns its messages. It chooses memory that stays valid for as long as this form of
// read needs the messages.
func (r *reader) unpack(block envelope.Block) ([]envelope.Envelope, error) {
	b := r.batch
	if b.memory == nil && (r.read.Form == Records || r.read.Form == Items) {
		b.memory = memories.Get()
		b.Records = b.memory.records
		b.Items = b.memory.items
	}
	switch {
	case r.builder.sparse:
		return r.scratch.Unpack(block)
	case r.read.Form != Records:
		return block.Unpack(r.unpacked[:0])
	}
	return b.memory.unpacker.UnpackMore(block)
}

// pass moves the end of the batch to the end of a journal entry, and updates the running counts of records.
func (r *reader) pass(e *journal.Entry, route *journal.Route) {
	end := &r.batch.End
	end.Place = e.End()
	end.Routed = route.Before.Count + route.Tally.Count
	if delayed := e.Route(r.routes.delayed); delayed != nil {
		end.Delayed = delayed.Before.Plus(delayed.Tally)
	}
	if own := e.Route(r.routes.Own); own != nil && r.routes.Shared != "" {
		end.Own = own.Before.Plus(own.Tally)
	}
}

// whole tries to handle a journal entry as one unit, without unpacking its messages. It returns true if it added the
// entry to the batch, or found the batch full. If it returns false, the caller must handle the records one by one.
func (r *reader) whole(e *journal.Entry, route *journal.Route) bool {
	b := r.batch
	end := e.End().Position
	if len(route.Mask) > 0 || (r.read.Form != counted && !r.sendsAsStored(e, route)) {
		return false
	}
	if !r.view.allQueued(e.Place.Position, end) {
		return false
	}
	if r.read.Form == counted {
		b.Count += e.Count
		new(routing.LineagesOf(e)).AddSources(&b.sources, route, nil)
	} else if !r.builder.addBlock(e) {
		return b.Full
	}
	b.Mark = r.markAfter(e, end-1)
	b.finished = b.finished.Plus(route.Tally)
	b.Positions = b.Positions.Add(e.Place.Position, end)
	r.pass(e, route)
	return true
}

// sendsAsStored reports whether an entry's compressed block can go into the batch unchanged. The block must hold no
// message that has to be parked or changed. It must also be so large that compressing it again would gain nothing.
func (r *reader) sendsAsStored(e *journal.Entry, route *journal.Route) bool {
	read := &r.read
	switch {
	case read.Form != Blocks, read.DeadLetter != nil, routing.MetaOf(e).Has(routing.Expiring):
		return false
	case !read.AnyTopic && route.Rule != r.rule.ID():
		return false
	case read.Lost != nil && read.Lost.Reader().Any(e.Place.Position, e.End().Position):
		return false
	}
	return envelope.Block(e.Body).Size() >= envelope.TightBytes
}

// record handles the next record of the queue, which is the i'th of its entry. It adds the record to the batch, parks
// it, or leaves it out. If the batch has no room for the record, it marks the batch as full instead.
func (r *reader) record(e *journal.Entry, meta routing.Meta, lineages *routing.Lineages, i int) {
	b := r.batch
	m := &r.unpacked[i]
	position := b.End.Position
	switch state := r.view.State(position, meta); {
	case state == Duplicate && !r.view.Passed(position):
		r.builder.sparse = true
		b.finished = b.finished.Plus(routing.Tally(m))
		if r.read.Form == Items {
			b.Duplicates = append(b.Duplicates, Passed{position, routing.Tally(m), lineages.Source(i)})
		}
		r.addSource(lineages.Source(i))
		return
	case state != Queued:
		r.builder.sparse = true
		return
	case r.read.Form == counted:
		b.Count++
	default:
		if r.read.Lost != nil && r.read.Lost.Has(position) {
			m.Trail.Lost = true
		}
		if as := r.disposition(e, meta, m); as != nil {
			r.park(m, lineages.At(i, r.rule.Sink), as)
			return
		}
		if !r.send(e, lineages, i) {
			return
		}
	}

	b.Mark = r.markAfter(e, position)
	b.finished = b.finished.Plus(routing.Tally(m))
	r.addSource(lineages.Source(i))
	if r.read.Form == Records {
		b.Records[len(b.Records)-1].Mark = b.Mark
	} else if r.read.Form != Items {
		b.Positions = b.Positions.Add(position, position+1)
	}
}

// park lists the next record as one that must be parked. If that list has reached its size limit, park marks the batch
// as full instead.
func (r *reader) park(m *envelope.Envelope, l routing.Lineage, as *parked.Message) {
	b := r.batch
	b.Full = !b.Park.Empty() && b.Park.Bytes() >= r.parkBytes
	if !b.Full {
		b.Park.Park(b.End.Position, m, l, *as)
		b.End.SkipHash += positions.Hash(b.End.Position)
		r.builder.sparse = true
	}
}

// addSource adds to the batch the lane and position that a record had at the relay that sent it here. Consecutive
// positions are first collected into one range. Pass the zero value at the end, to add the last range to the batch.
func (r *reader) addSource(s routing.Source) {
	switch {
	case r.read.Form == Blocks || r.read.Form == Items:
	case s.Lane == r.sourceLane && s.Position == r.sourceRun.End:
		r.sourceRun.End++
	default:
		if r.sourceLane != 0 {
			r.batch.sources.AddRun(r.sourceLane, r.sourceRun)
		}
		r.sourceLane = s.Lane
		r.sourceRun = envelope.Run{First: s.Position, End: s.Position + 1}
	}
}

// disposition returns how the record at the cursor must be parked, or nil if it may be sent.
func (r *reader) disposition(e *journal.Entry, meta routing.Meta, m *envelope.Envelope) *parked.Message {
	position := r.batch.End.Position
	if meta.Has(routing.Dead) {
		return new(DeadLetter(routing.DeadOf(e)))
	}
	c := circumstances{
		now:          r.now,
		stored:       e.Time,
		served:       meta.Has(routing.Served),
		verdict:      r.view.verdicts.Of(position),
		sink:         r.rule.Sink,
		taken:        r.read.AnyTopic || r.rule.Takes(m.Topic),
		sendsExpired: r.read.Expired,
	}
	c.routed = c.taken || r.read.Table.Takes(m.Topic)
	if as := dispose(m, &c); as != nil || r.read.DeadLetter == nil {
		return as
	}
	if as, dies := r.read.DeadLetter(position); dies {
		return new(as)
	}
	return nil
}

// send adds the entry's i'th message to the batch, and reports whether the batch had room.
func (r *reader) send(e *journal.Entry, lineages *routing.Lineages, i int) bool {
	b := r.batch
	m := &r.unpacked[i]
	size, ok := r.builder.admit(e, m)
	if !ok {
		return false
	}
	switch r.read.Form {
	case Records:
		if b.Records == nil {
			b.Records = make([]envelope.Record, 0, r.expectedCount(e))
		}
		b.Records = append(b.Records, envelope.Record{})
		record := &b.Records[len(b.Records)-1]
		record.Envelope = *m
		if r.read.Routed {
			record.Routed = lineages.At(i, true).Routed
		}
		if r.read.Homes {
			b.Homes = append(b.Homes, lineages.Home(i))
		}
	case Items:
		if b.Items == nil {
			b.Items = make([]Item, 0, r.expectedCount(e))
		}
		b.Items = append(b.Items, Item{})
		item := &b.Items[len(b.Items)-1]
		item.Envelope = *m
		item.Lineage = lineages.At(i, true)
		item.At = b.End
		item.Accepted = e.Time
		item.Attempts = r.view.Attempts(b.End.Position)
	default:
		if r.builder.loose == nil {
			r.builder.loose = make([]envelope.Envelope, 0, min(r.expectedCount(e), usualBlockCount))
		}
		r.builder.addLoose(m, size)
	}
	return true
}

// expectedCount estimates how many messages the batch will have, assuming that they are as large as those in the given
// journal entry.
func (r *reader) expectedCount(e *journal.Entry) int {
	size := max(envelope.Block(e.Body).Size()/e.Count, 1)
	fit := min(r.read.Count, r.read.Bytes/size+16)
	return int(min(r.read.To-r.batch.End.Position, uint64(fit)))
}
