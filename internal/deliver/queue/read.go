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
	Blocks  Form = iota // compressed, as the journal stores them
	Records             // unpacked, for a sink that takes batches
	Items               // unpacked and each with its lineage, for a sink that takes single messages
	counted             // not at all: the batch has only their number
)

// A Read says what to read of a queue.
type Read struct {
	From  Cursor
	To    uint64
	Bytes int // the most in the batch; a single message may be larger
	Count int // the most messages in the batch
	Form  Form
	Lane  uint64 // the lane that the batch's marks name

	Table    routing.Table
	Verdicts *deduper.Verdicts // nil unless the destination is a sink

	// DeadLetter, if set, returns the dead letter that a record must become in place of being sent.
	DeadLetter func(position uint64) (parked.Message, bool)
	// Lost, if set, has the records whose messages get the Lost flag, so that no dedupe drops them.
	Lost *positions.Bitmap
	// AnyTopic has every record sent, even if Table no longer gives its topic to the queue.
	AnyTopic bool
	// Expired has expired messages sent too, and leaves it to the receiver to park them.
	Expired bool
	// Share is for a read that other queues make too. Equal blocks of their batches then share their memory.
	Share bool
}

// Read returns the next batch. It changes nothing.
func (q *Queue) Read(ctx context.Context, read Read) (*Batch, error) {
	r := &reader{
		read:      read,
		builder:   builder{maxBytes: read.Bytes, maxCount: read.Count},
		routes:    q.routes,
		view:      q.View(read.Verdicts),
		withdrawn: withdrawnSet(q.dir.ParkedLog, q.name).Reader(),
		parkBytes: q.dir.MoveBytes(),
		now:       time.Now(),
		hashedTo:  read.From.Position,
	}
	b := &Batch{From: read.From, End: read.From}
	r.batch = b
	r.builder.batch = b
	r.view.cursor = read.From.Position
	if rule := read.Table.Find(q.name); rule != nil {
		r.rule = *rule
	}

	head := q.dir.Messages.Head()
	if from := read.From.Position; read.Form != counted && from < q.dir.Messages.First() && from >= r.view.reopenedTo {
		if err := q.checkFront(read.From, head); err != nil {
			return nil, err
		}
	}
	buffers := &b.buffers
	if read.Form == Items { // Items outlive their batch.
		buffers = nil
	}
	for e, err := range q.routes.scanInto(ctx, buffers, read.From.Place, read.To) {
		if err == nil {
			err = r.entry(e)
		}
		if err != nil {
			return nil, err
		}
		if b.Full {
			break
		}
	}
	r.finish(head)
	if read.Share {
		b.share()
	}
	return b, nil
}

// Measure returns the batch from a cursor to a position as if it had been sent, but without its messages. Its mark
// is at that position. The mark's hash is zero if the epoch there is not known.
func (q *Queue) Measure(ctx context.Context, from Cursor, to uint64, verdicts *deduper.Verdicts) (*Batch, error) {
	all := Read{From: from, To: to, Bytes: math.MaxInt, Count: math.MaxInt, Form: counted, Verdicts: verdicts}
	b, err := q.Read(ctx, all)
	if err != nil || b.Mark.Position == to {
		return b, err
	}
	// The record before the position is gone, or is not this queue's.
	b.Mark = envelope.Mark{Position: to}
	if epoch := q.dir.Messages.Epochs().At(to - 1); epoch != 0 {
		b.Mark.Hash = epoch + b.End.SkipHash
	}
	return b, nil
}

// checkFront reports damage if records that were still queued have gone with the journal's oldest segments.
func (q *Queue) checkFront(from Cursor, head journal.Head) error {
	// Find how many records were routed here before the first one that the journal still has.
	gone := q.routes.Total(head)
	to := head.Position
	for e, err := range q.dir.Messages.Scan(from.Place, head.Position) {
		if err != nil {
			return err
		}
		if route := q.routes.Of(e); route != nil {
			gone = route.Before
			to = e.End().Position
			break
		}
	}

	passed := from.Routed + uint64(q.Skipped().Reader().Count(from.Position, to))
	if q.routes.Shared != "" { // With two routes the cursor's count is not exact. See drained.
		q.mu.Lock()
		passed = q.progress.Finished.Count + q.tallies.skipped.Count
		q.mu.Unlock()
	}
	if gone.Count > passed {
		q.dir.Messages.ReportLostBefore()
	}
	return nil
}
