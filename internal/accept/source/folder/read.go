package folder

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/store/storage"
)

const (
	// commitBytes and commitFiles limit one commit. One part may be larger.
	commitBytes = 2 << 20
	commitFiles = 512
	// rehashBytes is how much of a file is hashed in one turn, when a try goes on after a restart.
	rehashBytes = 16 << 20

	roomRetry = 500 * time.Millisecond // how often a part that has found no room is tried again
	readRetry = 10 * time.Second       // how often a file that cannot be read is tried again
)

var (
	errChanged    = errors.New("the file has changed")
	errHalfFilled = errors.New("the parts that are not yet delivered everywhere take half of storage.max_bytes, " +
		"and the rest is kept for other messages")
)

// A load is the messages of one commit.
type load struct {
	items []source.Item
	files []*file // the file of each item
	room  int64   // how many more bytes it may have
	free  []byte  // the memory for those bytes
	// forced is set if the load may have one part that does not fit its room.
	forced bool
}

func (l *load) fits(bytes int64) bool { return bytes <= l.room || l.forced && len(l.items) == 0 }

// send stores the next parts of the class whose turn it is. It reports whether there may be more to do at once.
func (s *session) send() (more bool, err error) {
	if len(s.ahead.portions) > 0 {
		s.ahead.taken(s.opts.Reached(s.opts.Topic))
	}
	class := s.turns.waiting()
	if len(class) == 0 {
		s.noRoom = nil
		return false, nil
	}
	if time.Now().Before(s.roomAt) {
		return false, nil
	}
	if s.unsettled >= s.opts.Dir.Limits().MaxBytes/2 {
		s.noRoom = errHalfFilled
		return false, nil
	}

	first := s.nextPartBytes(class[0])
	l := &load{room: min(s.ahead.room(), commitBytes, int64(s.opts.Intake.BatchBytes())), forced: s.ahead.bytes == 0}
	if s.noRoom != nil {
		l.room = min(l.room, first)
	}
	if !l.fits(first) {
		return false, nil
	}
	s.buffer = slices.Grow(s.buffer[:0], int(max(l.room, s.opts.PartBytes)))
	l.free = s.buffer[:cap(s.buffer)]
	for _, f := range class[:min(len(class), commitFiles)] {
		if f.stage == reading && !s.read(l, f) {
			break
		}
	}
	s.turns.pass()
	return true, s.store(l)
}

func (s *session) nextPartBytes(f *file) int64 {
	return min(s.opts.PartBytes, f.size-f.try.parts*s.opts.PartBytes)
}

// read adds as many of a file's next parts to a load as fit. It reports whether the next file may follow.
func (s *session) read(l *load, f *file) (finished bool) {
	if !l.fits(s.nextPartBytes(f)) {
		return false
	}
	before := *l
	finished, err := s.readParts(l, f)
	if err == nil {
		return finished
	}

	*l = before
	f.try.hash = nil
	s.examine(f.name)
	if f.stage == reading {
		s.setUntil(f, pausing, readRetry, fmt.Sprintf("it cannot be read, and relay keeps trying: %v", err))
	}
	return true
}

func (s *session) readParts(l *load, f *file) (finished bool, err error) {
	in, err := s.opts.FS.OpenFile(s.path(f.name), os.O_RDONLY|vfs.NoFollow)
	if err != nil {
		return false, err
	}
	defer in.Close()

	t := &f.try
	count := s.partsOf(f)
	index := t.parts
	caughtUp, err := t.hashUpTo(in, index*s.opts.PartBytes)
	for ; err == nil && caughtUp && index < count; index++ {
		offset := index * s.opts.PartBytes
		bytes := min(s.opts.PartBytes, f.size-offset)
		if !l.fits(bytes) {
			break
		}
		data := l.free[:bytes]
		l.free = l.free[bytes:]
		_, err = io.ReadFull(io.NewSectionReader(in, offset, bytes), data)
		if err != nil {
			break
		}
		l.items = append(
			l.items,
			source.Item{Ref: ticketOf(s.key(f), t.number, index), Message: s.message(f, offset, data)},
		)
		l.files = append(l.files, f)
		l.room -= bytes
	}

	info, statErr := in.Stat()
	if statErr == nil && versionOf(info) != f.version {
		return false, errChanged
	}
	return index == count, errors.Join(err, statErr)
}

// hashUpTo brings the try's hash up to an offset, and reports whether it has got there. After a restart that takes
// several calls, between which other files have their turns.
func (t *try) hashUpTo(in io.ReaderAt, offset int64) (done bool, err error) {
	if t.hash == nil {
		t.hash = sha256.New()
		t.hashed = 0
	}
	if t.hashed < offset {
		bytes := min(offset-t.hashed, rehashBytes)
		_, err = io.CopyN(t.hash, io.NewSectionReader(in, t.hashed, bytes), bytes)
		t.hashed += bytes
	}
	return t.hashed >= offset, err
}

// message returns the message for one part of a file. Parts must come in order, but a part may come again.
func (s *session) message(f *file, offset int64, data []byte) envelope.Envelope {
	m := envelope.Envelope{Topic: s.opts.Topic, Data: data}
	part := envelope.Part{File: f.name}
	if s.partsOf(f) == 1 {
		m.ID = s.tryID(f, data)
		m.Headers = part.Headers()
		m.Trail.Lost = f.try.lost
		return m
	}

	t := &f.try
	if offset == t.hashed {
		t.hash.Write(data)
		t.hashed += int64(len(data))
	}
	part.Transfer = s.tryID(f, nil)
	part.Offset = offset
	part.Size = f.size
	if offset+int64(len(data)) == f.size {
		part.SHA256 = t.hash.Sum(nil)
	}
	m.ID = part.ID()
	m.Headers = part.Headers()
	return m
}

// store commits a load. If the node has no room, the same parts are read again later, one at first.
func (s *session) store(l *load) error {
	if len(l.items) == 0 {
		return nil
	}
	issued, err := s.opts.StoreWithTickets(l.items, s.book)
	tooLarge := errors.Is(err, storage.ErrTooLarge)
	switch {
	case tooLarge && len(l.items) == 1:
		s.set(l.files[0], stuck, fmt.Sprintf("a part can never be stored, so lower part_bytes: %v", err))
		return nil
	case tooLarge || source.NoRoom(err):
		if s.noRoom != nil {
			s.roomAt = time.Now().Add(roomRetry)
		}
		s.noRoom = err
		return nil
	case err != nil:
		return err
	}

	s.noRoom = nil
	end := s.opts.Dir.Messages.Head().Position
	for i, f := range l.files {
		bytes := int64(len(l.items[i].Message.Data))
		position := issued.First + uint64(i)
		f.try.tickets = f.try.tickets.Add(position, position+1)
		f.try.parts++
		f.try.unsettled += bytes
		s.unsettled += bytes
		s.byKey[l.items[i].Seq] = f
		s.ahead.add(end, f, bytes)
		if f.try.parts == s.partsOf(f) {
			f.try.hash = nil
			s.set(f, sent, "")
		}
	}
	s.watcher.Recheck(issued)
	return nil
}
