package tickets

import (
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/positions"
)

// A Book holds the tickets of one source. It is safe for concurrent use. Its changes to the journal's notes reach the
// disk with the journal's next commit.
//
// No position is ever given to two tickets. So the state of one message is never mistaken for that of another.
type Book struct {
	store *Store
	name  string

	mu    iolock.Mutex
	lane  uint64
	next  uint64            // the position of the next ticket
	open  *positions.Bitmap // the positions of the open tickets
	files []*file           // in order of position
}

func newLane() uint64 { return rand.Uint64() | 1 }

// newBook returns an empty book (the set of one source's tickets). If damage destroyed the note of an earlier book with
// this name, newBook closes the tickets of that book.
func newBook(s *Store, name string) *Book {
	b := &Book{store: s, name: name, lane: newLane()}
	b.open = b.openSet().Load()
	b.open.RemoveRun(positions.Everywhere)
	b.saveOpen()
	return b
}

// loadBook returns a source's book of tickets, without its files. note is the stored value that describes the book: its
// lane, as a uvarint.
func loadBook(s *Store, name string, note []byte) *Book {
	b := &Book{store: s, name: name, lane: new(wire.Reader{Rest: note}).Uint()}
	b.open = b.openSet().Load()
	return b
}

// loadFile adds an existing file of tickets to a source's book. Files must be added in order of position. No ticket is
// ever added to such a file, because its end may be half written.
func (b *Book) loadFile(first uint64) error {
	f := newFile(first)
	info, err := b.store.fs.Stat(b.store.path(b.lane, f))
	if err != nil {
		return err
	}
	b.store.resize(f, info.Size())
	b.files = append(b.files, f)
	b.next = f.positions().End
	tickets, err := b.readOpen(f)
	f.include(tickets)
	return err
}

func (b *Book) openSet() positions.Set {
	return positions.Set{Journal: b.store.journal, Prefix: notekey.OpenTickets + b.name + "/"}
}

func (b *Book) saveOpen() {
	notes := journal.Notes{}
	b.open.Flush(notes, b.openSet())
	if len(notes) > 0 {
		b.store.journal.SetNotes(notes)
	}
}

// Lane returns the lane on which the source's messages are numbered.
func (b *Book) Lane() uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lane
}

// Resume makes a source's tickets agree with the mark of its lane, which is the position after the last message that
// was stored. It closes the tickets whose messages were never stored. Call it before issuing any ticket.
func (b *Book) Resume(mark uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open.RemoveRun(envelope.Run{First: mark, End: envelope.MaxPosition})
	b.saveOpen()
	if b.next < mark {
		b.next = (mark/perFile + 1) * perFile
	}
}

// Renew moves a source to a new lane, if it has had tickets and all their items are deleted. The old lane's states can
// then be forgotten.
func (b *Book) Renew() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.open.Empty() || len(b.files) == 0 {
		return nil
	}
	var err error
	for _, f := range b.files {
		err = errors.Join(err, b.store.remove(b.lane, f))
	}
	b.next = b.files[len(b.files)-1].positions().End
	b.files = nil
	b.lane = newLane()
	return err
}

// Issue opens a ticket for each of the items, and returns their positions, which are consecutive. The tickets are
// synced when it returns. If the items' messages are not stored after all, the caller must close the tickets.
func (b *Book) Issue(refs []Ref) (envelope.Run, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	issued := envelope.Run{First: b.next, End: b.next + uint64(len(refs))}
	tickets := make([]Ticket, len(refs))
	for i, ref := range refs {
		tickets[i] = Ticket{ref, issued.First + uint64(i)}
	}

	for len(tickets) > 0 {
		f := b.fileFor(tickets[0].Position)
		n := min(len(tickets), int(f.positions().End-tickets[0].Position))
		if err := b.store.write(b.lane, f, tickets[:n]); err != nil {
			return envelope.Run{}, err
		}
		tickets = tickets[n:]
	}

	b.next = issued.End
	b.open.AddRun(issued)
	b.saveOpen()
	b.store.journal.SetNote(notekey.Book+b.name, wire.Uints(nil, b.lane))
	return issued, nil
}

// fileFor returns the file that a new ticket at the given position belongs to. It adds the file to the book if needed.
func (b *Book) fileFor(position uint64) *file {
	first := position / perFile * perFile
	for _, f := range slices.Backward(b.files) {
		if f.first == first {
			return f
		}
		if f.first < first {
			break
		}
	}
	f := newFile(first)
	b.files = append(b.files, f)
	return f
}

// Close closes the tickets at the given positions.
func (b *Book) Close(at *positions.Bitmap) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open.RemoveAll(at)
	b.saveOpen()
}

// Tidy frees the disk space of closed tickets. It deletes each file that has no open ticket, and rewrites each file
// that has few. The newest file stays, because it shows which positions have been used.
func (b *Book) Tidy() (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	open := b.open.Reader()
	b.files = slices.DeleteFunc(b.files, func(f *file) (removed bool) {
		within := f.positions()
		if err != nil || within.End >= b.next {
			return false
		}
		count := open.Count(within.First, within.End)
		if count == 0 {
			err = b.store.remove(b.lane, f)
			return err == nil
		}
		if int64(count)*ticketBytes <= f.bytes/8 {
			err = b.shrink(f)
		}
		return false
	})
	return err
}

// shrink rewrites a file with only its open tickets.
func (b *Book) shrink(f *file) error {
	tickets, err := b.readOpen(f)
	if err != nil {
		return err
	}
	return b.store.replace(b.lane, f, tickets)
}
