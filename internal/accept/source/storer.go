package source

import (
	"errors"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/internal/store/tickets"
)

// A Storer stores the items of one source as messages, and counts them. Every kind of source uses one.
type Storer struct {
	Name   string // the source's name
	Origin string // the origin of the source's messages
	Intake *intake.Intake
}

// Store stores the messages of all the items, or of none, and returns once they are synced.
func (s Storer) Store(items []Item) error {
	batch, err := s.batchOf(items)
	if err != nil {
		return err
	}
	return batch.Commit()
}

// StoreWithTickets is like Store, for a source that keeps its items until their messages are settled. Each message gets
// a new ticket in book. The result is the positions of those tickets.
func (s Storer) StoreWithTickets(items []Item, book *tickets.Book) (envelope.Run, error) {
	batch, err := s.batchOf(items)
	if err != nil {
		return envelope.Run{}, err
	}
	refs := make([]Ref, len(items))
	for i := range items {
		refs[i] = items[i].Ref
	}
	issued, err := book.Issue(refs)
	if err != nil {
		return envelope.Run{}, err
	}

	batch.Track(receipts.Mark{
		Mark:   envelope.Mark{Lane: book.Lane(), Position: issued.End},
		Sender: xxhash.Sum64String(s.Name) | 1,
		Moved:  time.Now(),
		Local:  true,
	})
	if err := batch.Commit(); err != nil {
		book.Close(bitmapOf(issued))
		return envelope.Run{}, err
	}
	return issued, nil
}

// batchOf returns a batch that has one message for each item, in the same order.
func (s Storer) batchOf(items []Item) (*intake.Batch, error) {
	batch := s.Intake.Begin()
	now := envelope.Now()
	good := make([]envelope.Envelope, 0, len(items))
	for i := range items {
		message := items[i].Message
		message.Origin = s.Origin
		message.Time = now
		if message.To != "" {
			if err := s.Intake.FindSite(message.To); err != nil {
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
	batch.Checkpoint(notekey.Source+s.Name, wire.Uints(nil, s.Accepted()+uint64(len(items))))
	return batch, nil
}

// Accepted returns how many messages have been stored since the data directory was made.
func (s Storer) Accepted() uint64 {
	note := s.Intake.Checkpoint(notekey.Source + s.Name)
	return new(wire.Reader{Rest: note}).Uint()
}

// NoRoom reports whether an error of a Storer means only that the node is full for now.
func NoRoom(err error) bool {
	return errors.Is(err, storage.ErrFull) || errors.Is(err, intake.ErrBacklog)
}
