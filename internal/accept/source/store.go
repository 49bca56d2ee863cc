package source

import (
	"errors"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/storage"
)

// leastItemBytes is the room that an item counts for, however small its payload is. It limits the items in one commit,
// and so the size of their tickets, which are written before the node knows whether it has room.
const leastItemBytes = 64

// store stores the items' messages, in order. An item for which the node has no room is left at the source, to wait.
func (rd *reader) store(items []Item) error {
	items = slices.DeleteFunc(items, func(item Item) bool {
		if item.Oversized {
			rd.oversized[item.Seq] = item.Sum
			return true
		}
		return rd.waiting.blocks(item.Seq, item.Message.Topic)
	})
	if len(items) == 0 {
		return nil
	}

	err := rd.commit(items)
	tooLarge := errors.Is(err, storage.ErrTooLarge)
	switch {
	case !tooLarge && !errors.Is(err, storage.ErrFull) && !errors.Is(err, intake.ErrBacklog):
		return err
	case len(items) > 1: // Halve the batch until the first item without room is found.
		half := len(items) / 2
		if err := rd.store(items[:half]); err != nil {
			return err
		}
		return rd.store(items[half:])
	case tooLarge:
		rd.oversized[items[0].Seq] = items[0].Sum
	default:
		rd.waiting.refuse(items[0].Seq, items[0].Message.Topic, err)
	}
	return nil
}

// commit stores the messages of all the items, or of none. If an item is being read again, its new ticket replaces its
// old one.
func (rd *reader) commit(items []Item) error {
	replaced := &positions.Bitmap{}
	for i := range items {
		if old, ok := rd.again[items[i].Seq]; ok {
			items[i].Message.Trail.Lost = old.claimed
			replaced.Add(old.position)
		}
	}
	if err := rd.runner.commit(items); err != nil {
		return err
	}
	rd.runner.book.Close(replaced)
	return nil
}

// commit stores the messages of all the items, each with a new ticket, or stores none.
func (r *Runner) commit(items []Item) error {
	batch, err := r.batchOf(items)
	if err != nil {
		return err
	}
	refs := make([]Ref, len(items))
	for i := range items {
		refs[i] = items[i].Ref
	}
	issued, err := r.book.Issue(refs)
	if err != nil {
		return err
	}

	batch.Track(receipts.Mark{
		Mark:   envelope.Mark{Lane: r.book.Lane(), Position: issued.End},
		Sender: xxhash.Sum64String(r.opts.Name) | 1,
		Moved:  time.Now(),
		Local:  true,
	})
	batch.Checkpoint(notekey.Source+r.opts.Name, wire.Uints(nil, r.accepted()+issued.Len()))
	if err := batch.Commit(); err != nil {
		r.book.Close(bitmapOf(issued))
		return err
	}
	r.settler.follow(issued)
	return nil
}

// batchOf returns a batch that has one message for each item, in the same order.
func (r *Runner) batchOf(items []Item) (*intake.Batch, error) {
	batch := r.opts.Intake.Begin()
	now := envelope.Now()
	good := make([]envelope.Envelope, 0, len(items))
	for i := range items {
		message := items[i].Message
		message.Origin = r.opts.Origin
		message.Time = now
		if message.To != "" {
			if err := r.opts.Intake.FindSite(message.To); err != nil {
				return nil, err
			}
		}

		if fault := items[i].Fault; fault != nil {
			batch.Add(good)
			good = good[:0]
			batch.AddDead(message, fault.Reason, fault.Cause)
		} else {
			good = append(good, message)
		}
	}
	batch.Add(good)
	return batch, nil
}

// accepted returns how many items have been stored since the data directory was made.
func (r *Runner) accepted() uint64 {
	note := r.opts.Intake.Checkpoint(notekey.Source + r.opts.Name)
	return new(wire.Reader{Rest: note}).Uint()
}

func bitmapOf(run envelope.Run) *positions.Bitmap {
	b := &positions.Bitmap{}
	b.AddRun(run)
	return b
}
