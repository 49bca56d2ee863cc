// Package tickets remembers which item of a source, such as which row of an outbox table, each message was made from.
// Relay needs that fact to delete the item once the message is settled.
//
// Each source has a Book of tickets. The source's messages are numbered by their positions on the book's lane, as if a
// relay had sent them, so package receipts tracks their states. A ticket is open until its item is deleted. The set of
// open positions is stored in the journal's notes. The tickets themselves are in files, so they take no memory.
//
// Losing a ticket loses no message: the item stays at its source, and is read again.
package tickets

import (
	"errors"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
)

// A Ref names one version of one item.
type Ref struct {
	// Seq is the item's place in the source's order. A new item usually has the highest Seq so far. But an item may
	// appear late, and after a restore, a different item may get a number that was used before.
	Seq int64
	// Sum is a hash of Seq and of everything in the item that goes into its message.
	Sum uint64
}

// A Ticket says that the message at Position, on a book's lane, was made from the item Ref.
type Ticket struct {
	Ref
	Position uint64
}

// A Store holds the books of all the sources of one data directory. It is safe for concurrent use.
type Store struct {
	fs      vfs.FS
	dir     string
	journal *journal.Journal
	bytes   atomic.Int64

	mu    sync.Mutex
	books map[string]*Book
}

// Open loads every source's tickets from the files in dir and the notes in the journal. It deletes the files that no
// source uses.
func Open(fsys vfs.FS, dir string, j *journal.Journal) (*Store, error) {
	s := &Store{fs: fsys, dir: dir, journal: j, books: map[string]*Book{}}
	byLane := map[uint64]*Book{}
	for name, note := range j.Notes(notekey.Book) {
		b := loadBook(s, name, note)
		s.books[name] = b
		byLane[b.lane] = b
	}

	entries, err := fsys.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		lane, first := parseFileName(entry.Name())
		if b := byLane[lane]; b != nil {
			err = b.loadFile(first)
		} else {
			err = fsys.Remove(filepath.Join(dir, entry.Name()))
		}
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Book returns the tickets of the source with the given name. It makes an empty book if the source has none.
func (s *Store) Book(name string) *Book {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.books[name] == nil {
		s.books[name] = newBook(s, name)
	}
	return s.books[name]
}

// Size returns the total bytes of the files of tickets. A nil Store has none.
func (s *Store) Size() int64 {
	if s == nil {
		return 0
	}
	return s.bytes.Load()
}
