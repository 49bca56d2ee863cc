package positions

import (
	"bytes"
	"iter"
	"strconv"

	"github.com/relay/relay/internal/store/journal"
)

// A Set is a set of positions that is stored in a journal's notes, under one prefix.
// Only one goroutine at a time may change it. A change lasts from the call that fills
// the notes until they are committed.
type Set struct {
	Journal *journal.Journal
	Prefix  string
}

func (s Set) key(number uint64) string { return s.Prefix + strconv.FormatUint(number, 16) }

// current returns a chunk as it will be once notes are committed.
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

// Add puts in notes the changes that add positions to s. It is quickest if the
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

// Remove puts in notes the changes that remove the positions in [from, to) from s,
// except for those in keep. keep may be nil.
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

// Reader returns a reader of s, which may or may not see later changes.
func (s Set) Reader() *Reader {
	return &Reader{load: func(number uint64) *chunk {
		if note := s.Journal.Note(s.key(number)); len(note) > 0 {
			return new(decode(note))
		}
		return nil
	}}
}

// Load returns s as it is now.
func (s Set) Load() *Bitmap {
	b := &Bitmap{}
	for number, note := range s.chunks() {
		b.put(number, decode(note))
	}
	return b
}
