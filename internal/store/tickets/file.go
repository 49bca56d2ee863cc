package tickets

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/store/positions"
)

// A file holds the tickets of up to perFile consecutive positions. Its name is LANE-FIRST, both in hex, where FIRST is
// the first of those positions. Each ticket is stored in little-endian order, as:
//
//	position − FIRST                   2 bytes
//	Seq                                8 bytes
//	Sum XOR positions.Hash(position)   8 bytes
//
// There is no checksum. If any of the three fields is damaged, the ticket matches no item, so it deletes nothing.
const (
	perFile     = 4096
	ticketBytes = 18
	nameFormat  = "%016x-%016x"
)

// A file describes one file of tickets.
type file struct {
	first           uint64 // the first position that belongs to the file
	bytes           int64
	lowest, highest int64 // the range of the sequence numbers of the items in the file's tickets
}

func newFile(first uint64) *file {
	return &file{first: first, lowest: math.MaxInt64, highest: math.MinInt64}
}

func (f *file) positions() envelope.Run { return envelope.Run{First: f.first, End: f.first + perFile} }

// include widens the file's range of items' sequence numbers so that it covers the given tickets.
func (f *file) include(tickets []Ticket) {
	for _, t := range tickets {
		f.lowest = min(f.lowest, t.Seq)
		f.highest = max(f.highest, t.Seq)
	}
}

func (f *file) encode(tickets []Ticket) []byte {
	data := make([]byte, 0, len(tickets)*ticketBytes)
	for _, t := range tickets {
		data = binary.LittleEndian.AppendUint16(data, uint16(t.Position-f.first))
		data = binary.LittleEndian.AppendUint64(data, uint64(t.Seq))
		data = binary.LittleEndian.AppendUint64(data, t.Sum^positions.Hash(t.Position))
	}
	return data
}

// decode returns the tickets in data, in order of position. It leaves out a ticket whose position is not above the one
// before, such as the zeros that a torn write can leave.
func (f *file) decode(data []byte) []Ticket {
	tickets := make([]Ticket, 0, len(data)/ticketBytes)
	allowed := f.positions()
	for ; len(data) >= ticketBytes; data = data[ticketBytes:] {
		t := Ticket{Position: f.first + uint64(binary.LittleEndian.Uint16(data))}
		t.Seq = int64(binary.LittleEndian.Uint64(data[2:]))
		t.Sum = binary.LittleEndian.Uint64(data[10:]) ^ positions.Hash(t.Position)
		if allowed.First <= t.Position && t.Position < allowed.End {
			tickets = append(tickets, t)
			allowed.First = t.Position + 1
		}
	}
	return tickets
}

// parseFileName returns the lane and the first position in the name of a file of tickets. For any other name, the lane
// is zero.
func parseFileName(name string) (lane, first uint64) {
	_, err := fmt.Sscanf(name, nameFormat, &lane, &first)
	if err != nil || name != fmt.Sprintf(nameFormat, lane, first) {
		return 0, 0
	}
	return lane, first
}

func (s *Store) path(lane uint64, f *file) string {
	return filepath.Join(s.dir, fmt.Sprintf(nameFormat, lane, f.first))
}

// resize records that a file now has the given number of bytes.
func (s *Store) resize(f *file, bytes int64) {
	s.bytes.Add(bytes - f.bytes)
	f.bytes = bytes
}

// read returns every ticket in a file, open or not. A missing file has none.
func (s *Store) read(lane uint64, f *file) ([]Ticket, error) {
	handle, err := s.fs.OpenFile(s.path(lane, f), os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	data := make([]byte, min(f.bytes, perFile*ticketBytes))
	n, err := handle.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return f.decode(data[:n]), nil
}

// write stores tickets with consecutive positions in a file, and syncs them. It replaces any tickets that were written
// for those positions before.
func (s *Store) write(lane uint64, f *file, tickets []Ticket) error {
	begins := tickets[0].Position == f.first
	if begins {
		if err := vfs.MkdirAll(s.fs, s.dir); err != nil {
			return err
		}
	}
	handle, err := s.fs.OpenFile(s.path(lane, f), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	defer handle.Close()

	data := f.encode(tickets)
	offset := int64(tickets[0].Position-f.first) * ticketBytes
	f.include(tickets)
	s.resize(f, max(f.bytes, offset+int64(len(data))))
	if _, err := handle.WriteAt(data, offset); err != nil {
		return err
	}
	if err := handle.Sync(); err != nil || !begins {
		return err
	}
	return s.fs.SyncDir(s.dir)
}

// replace makes a file hold only the given tickets. A crash leaves either the old file or the new one.
func (s *Store) replace(lane uint64, f *file, tickets []Ticket) error {
	data := f.encode(tickets)
	if err := vfs.WriteFile(s.fs, s.path(lane, f), data); err != nil {
		return err
	}
	s.resize(f, int64(len(data)))
	return nil
}

func (s *Store) remove(lane uint64, f *file) error {
	if err := s.fs.Remove(s.path(lane, f)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.resize(f, 0)
	return nil
}
