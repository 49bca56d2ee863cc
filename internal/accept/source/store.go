package source

import (
	"errors"
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/positions"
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
	case !tooLarge && !NoRoom(err):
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
	issued, err := rd.runner.opts.StoreWithTickets(items, rd.runner.book)
	if err != nil {
		return err
	}
	rd.runner.settler.follow(issued)
	rd.runner.book.Close(replaced)
	return nil
}

func bitmapOf(run envelope.Run) *positions.Bitmap {
	b := &positions.Bitmap{}
	b.AddRun(run)
	return b
}
