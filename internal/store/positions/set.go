package positions

import (
	"bytes"
	"iter"
	"strconv"

	"github.com/relay/relay/internal/store/journal"
)

// A Set is a set of positions that is stored in a journal's notes (its small key-value store), under one key prefix.
// Only one goroutine at a time may change a Set. One change includes both the call to Add or Remove and the commit of
// the notes that the call filled.
type Set struct {
	Journal *journal.Journal
	Prefix  string
}

func (s Set) key(number uint64) string { return s.Prefix + strconv.FormatUint(number, 16) }

// current returns the stored chunk with the given number, with the uncommitted changes in notes applied.
func (s Set) current(notes journal.Notes, number uint64) chunk {
	note, changed := notes[s.key(number)]
	if !changed {
		note = s.Journal.Note(s.key(number))
	}
	return decode(note)
}

func (s Set) chunks() iter.Seq2[uint64, []byte] {
	return func(yield func(uint64, []byte) bool) {
		for name, note := range s.Journal.Notes(s.Prefix) {
			if number, err := strconv.ParseUint(name, 16, 64); err == nil && !yield(number, note) {
				return
			}
		}
	}
}

// Add adds positions to s. It only writes the change into notes, which the caller must commit. It is quickest if the
// positions are in rising order.
func (s Set) Add(notes journal.Notes, positions []uint64) {
	for len(positions) > 0 {
		number := positions[0] / chunkSize
		c := s.current(notes, number)
		for ; len(positions) > 0 && positions[0]/chunkSize == number; positions = positions[1:] {
			c.add(positions[0])
		}
		notes[s.key(number)] = c.encode()
	}
}

// Remove removes the positions in [from, to) from s, except for those in keep, which may be nil. It only writes the
// change into notes, which the caller must commit.
func (s Set) Remove(notes journal.Notes, from, to uint64, keep *Bitmap) {
	for number, note := range s.chunks() {
		first := number * chunkSize
		if first >= to || first+chunkSize <= from {
			continue
		}
		c := s.current(notes, number)
		for p := max(from, first); p < min(to, first+chunkSize); p++ {
			if c.has(p) && (keep == nil || !keep.Has(p)) {
				c.remove(p)
			}
		}
		if rest := c.encode(); !bytes.Equal(rest, note) {
			notes[s.key(number)] = rest
		}
	}
}

// Reader returns a reader of s. The reader may or may not see later changes to s.
func (s Set) Reader() *Reader {
	return &Reader{load: func(number uint64) *chunk {
		if note := s.Journal.Note(s.key(number)); len(note) > 0 {
			return new(decode(note))
		}
		return nil
	}}
}

// Load returns a copy in memory of the positions that s has now.
func (s Set) Load() *Bitmap {
	b := &Bitmap{}
	for number, note := range s.chunks() {
		b.put(number, decode(note))
	}
	return b
}
