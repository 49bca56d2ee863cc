// Package positions keeps a set of journal positions in a journal's notes, so that it changes
// atomically with whatever else a commit holds.
//
// Each note covers 1,024 positions, under the set's prefix and the chunk's number in hex. Its
// value is a bitmap without the zero bytes at either end, behind one byte that counts those cut
// from the front. One goroutine at a time may add to a set.
package positions

import (
	"bytes"
	"strconv"

	"github.com/relay/relay/internal/journal"
)

const chunkSize = 1024

type chunk [chunkSize / 8]byte

func decode(note []byte) (c chunk) {
	if len(note) > 0 && int(note[0]) < len(c) {
		copy(c[note[0]:], note[1:])
	}
	return c
}

func (c *chunk) encode() []byte {
	rest := bytes.TrimLeft(c[:], "\x00")
	if len(rest) == 0 {
		return nil
	}
	return append([]byte{byte(len(c) - len(rest))}, bytes.TrimRight(rest, "\x00")...)
}

func bit(position uint64) (index uint64, mask byte) {
	return position % chunkSize / 8, 1 << (position % 8)
}

// A Set is the positions noted under one prefix.
type Set struct {
	Journal *journal.Journal
	Prefix  string
}

func (s Set) key(number uint64) string { return s.Prefix + strconv.FormatUint(number, 16) }

// Add puts in notes the changes that add positions, which are in rising order or nearly so.
func (s Set) Add(notes journal.Notes, positions []uint64) {
	for len(positions) > 0 {
		number := positions[0] / chunkSize
		note, changed := notes[s.key(number)]
		if !changed {
			note = s.Journal.Note(s.key(number))
		}
		c := decode(note)
		for ; len(positions) > 0 && positions[0]/chunkSize == number; positions = positions[1:] {
			index, mask := bit(positions[0])
			c[index] |= mask
		}
		notes[s.key(number)] = c.encode()
	}
}

// Trim puts in notes the changes that remove every position from end on, and the chunks that lie
// wholly before first.
func (s Set) Trim(notes journal.Notes, first, end uint64) {
	for name, note := range s.Journal.Notes(s.Prefix) {
		number, err := strconv.ParseUint(name, 16, 64)
		if err != nil {
			continue
		}
		var c chunk
		if number >= first/chunkSize {
			c = decode(note)
		}
		for p := max(end, number*chunkSize); p/chunkSize == number; p++ {
			index, mask := bit(p)
			c[index] &^= mask
		}
		if trimmed := c.encode(); !bytes.Equal(trimmed, note) {
			notes[s.key(number)] = trimmed
		}
	}
}

// A View reads a set, quickly when positions come in order. It may not see later additions.
type View struct {
	set    Set
	number uint64
	loaded bool
	empty  bool
	chunk  chunk
}

// View returns a new view of s.
func (s Set) View() *View { return &View{set: s} }

// Has reports whether a position is in the set.
func (v *View) Has(position uint64) bool {
	if number := position / chunkSize; !v.loaded || v.number != number {
		note := v.set.Journal.Note(v.set.key(number))
		v.number, v.loaded, v.empty, v.chunk = number, true, len(note) == 0, decode(note)
	}
	index, mask := bit(position)
	return v.chunk[index]&mask != 0
}

// Any reports whether the set has a position in [from, to).
func (v *View) Any(from, to uint64) bool {
	for p := from; p < to; p++ {
		if v.Has(p) {
			return true
		}
		if v.empty {
			p |= chunkSize - 1
		}
	}
	return false
}
