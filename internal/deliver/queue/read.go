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

// These are the ways in which a batch can hold its messages.
const (
	Blocks  Form = iota // compressed, as the journal stores messages
	Records             // unpacked, for a sink that takes batches
	Items               // unpacked, each with its home and claim, for a sink that takes single messages
	counted             // the batch only counts the messages, and does not hold them
)

// A Read is the arguments of Queue.Read: which part of a queue to read, up to what limits, and in what form.
type Read struct {
	From  Cursor
	To    uint64
	Bytes int // the limit on the batch's size; a batch with a single message may be larger
	Count int // the limit on the number of messages in the batch
	Form  Form
	Lane  uint64 // the lane's id, which is put in the batch's marks

	Table    routing.Table
	Verdicts *deduper.Verdicts // dedupe's decision for each record; nil unless the destination is a sink

	// DeadLetter, if set, is called for each record that would be sent. If it returns true, the record is not sent, and
	// becomes the dead letter that the function returned.
	DeadLetter func(position uint64) (parked.Message, bool)
	// Lost, if set, has the positions of records that a receiver has lost to damage. Their messages are sent with a
	// flag, so that dedupe does not drop them as duplicates.
	Lost *positions.Bitmap
	// AnyTopic, if set, sends a record even if the routing rules no longer send the record's topic to the queue.
	AnyTopic bool
	// Expired, if set, sends expired messages too. The receiver must then park them.
	Expired bool
	// Routed, if set, fills in envelope.Record.Routed.
	Routed bool
	// Homes, if set, fills in Batch.Homes.
	Homes bool
	// Share, if set, makes the batch's blocks share memory with equal blocks in other batches. Set it when other queues
	// read the same records.
	Share bool
}

// Read returns the next batch. It does not move the cursor, or change the queue in any other way.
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
	buffers.Brief = read.Share || read.Form == counted
	// A webhook or an inbox keeps its messages after the batch is freed, so they must not point into reused buffers.
	if read.Form == Items {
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

// Measure returns the batch that would be sent for the records between a cursor and an end position, but with counts
// only and no messages. The batch's mark is at the end position. The mark's hash is zero if the journal no longer knows
// which epoch has the last record before that position.
func (q *Queue) Measure(ctx context.Context, from Cursor, to uint64, verdicts *deduper.Verdicts) (*Batch, error) {
	all := Read{From: from, To: to, Bytes: math.MaxInt, Count: math.MaxInt, Form: counted, Verdicts: verdicts}
	b, err := q.Read(ctx, all)
	if err != nil {
		return nil, err
	}
	b.buffers.Free()
	if b.Mark.Position == to {
		return b, nil
	}
	// The read has not ended in a mark at the requested position, because the record just before it is freed or is not
	// queued here. So compute that mark.
	b.Mark = envelope.Mark{Position: to}
	if epoch := q.dir.Messages.Epochs().At(to - 1); epoch != 0 {
		b.Mark.Hash = epoch + b.End.SkipHash
	}
	return b, nil
}

// checkFront reports damage to the journal if its oldest segment files are missing, and held records that were still
// queued.
func (q *Queue) checkFront(from Cursor, head journal.Head) error {
	// Find how many records were routed to this queue before its first record that the journal still has.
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
	// With two routes, the cursor's count of earlier records is not exact, because a journal entry has the running
	// totals only of the routes that it uses.
	if q.routes.Shared != "" {
		q.mu.Lock()
		passed = q.progress.Finished.Count + q.tallies.skipped.Count
		q.mu.Unlock()
	}
	if gone.Count > passed {
		q.dir.Messages.ReportLostBefore()
	}
	return nil
}
