package positions

import (
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
)

// A Bitmap is a set of positions in memory. Its zero value is empty.
type Bitmap struct {
	// chunks has the bits, 1,024 positions in each chunk, by chunk number. Empty chunks are left out, and full chunks
	// share memory.
	chunks  map[uint64]*chunk
	changed map[uint64]bool // the numbers of the chunks changed since the last Flush; true if the chunk existed then
	count   uint64
}

// put replaces the chunk that has the given number, and updates the count of positions.
func (b *Bitmap) put(number uint64, c chunk) {
	if b.chunks == nil {
		b.chunks = map[uint64]*chunk{}
		b.changed = map[uint64]bool{}
	}
	old := b.chunks[number]
	count := c.count()
	b.count += count
	if old != nil {
		b.count -= old.count()
	}
	switch {
	case count == 0:
		delete(b.chunks, number)
	case count == chunkSize:
		b.chunks[number] = full
	case old == nil || old == full:
		b.chunks[number] = new(c)
	default:
		*old = c
	}
}

// edit replaces a chunk with the result of change. If the result differs from the old chunk, the next Flush will store
// it.
func (b *Bitmap) edit(number uint64, change func(chunk) chunk) {
	var before chunk
	old := b.chunks[number]
	if old != nil {
		before = *old
	}
	if after := change(before); after != before {
		b.put(number, after)
		b.noteChange(number, old != nil)
	}
}

// noteChange records that the next Flush must store a chunk. existed says whether the chunk existed before this change.
// A chunk that was both added and removed since the last Flush is forgotten, so a bitmap that is never flushed does not
// grow.
func (b *Bitmap) noteChange(number uint64, existed bool) {
	if stored, noted := b.changed[number]; !noted {
		b.changed[number] = existed
	} else if !stored && b.chunks[number] == nil {
		delete(b.changed, number)
	}
}

// Add adds a position.
func (b *Bitmap) Add(position uint64) {
	number := position / chunkSize
	// Usually the position's bit can be set in place. But if the bit would complete a byte, the whole chunk may become
	// full. That case takes the slower path below, because all full chunks share one piece of memory.
	if c := b.chunks[number]; c != nil && !c.has(position) {
		if bits := c[position%chunkSize/8] | 1<<(position%8); bits != 0xff {
			c[position%chunkSize/8] = bits
			b.count++
			b.noteChange(number, true)
			return
		}
	}
	b.AddRun(envelope.Run{First: position, End: position + 1})
}

// AddRun adds a range of consecutive positions.
func (b *Bitmap) AddRun(r envelope.Run) {
	for number := r.First / chunkSize; r.First < r.End && number*chunkSize < r.End; number++ {
		b.edit(number, func(c chunk) chunk { return c.with(inChunk(r, number), 0xff) })
	}
}

// AddAll adds the positions of another bitmap.
func (b *Bitmap) AddAll(other *Bitmap) {
	for number, theirs := range other.chunks {
		b.edit(number, func(c chunk) chunk {
			for i := range c {
				c[i] |= theirs[i]
			}
			return c
		})
	}
}

// RemoveAll removes the positions of another bitmap.
func (b *Bitmap) RemoveAll(other *Bitmap) {
	for number, theirs := range other.chunks {
		b.edit(number, func(c chunk) chunk {
			for i := range c {
				c[i] &^= theirs[i]
			}
			return c
		})
	}
}

// KeepOnly removes from b each position that other does not have. Positions lower than from are always kept.
func (b *Bitmap) KeepOnly(other *Bitmap, from uint64) {
	lacking := b.Clone()
	lacking.RemoveBefore(from)
	lacking.RemoveAll(other)
	b.RemoveAll(lacking)
}

// RemoveRun removes a range of consecutive positions. Its cost depends on the size of b, and not on the length of the
// range.
func (b *Bitmap) RemoveRun(r envelope.Run) {
	for _, number := range b.appendNumbers(make([]uint64, 0, 4), r) {
		b.edit(number, func(c chunk) chunk { return c.with(inChunk(r, number), 0) })
	}
}

// RemoveBefore removes every position before end.
func (b *Bitmap) RemoveBefore(end uint64) { b.RemoveRun(envelope.Run{End: end}) }

// appendNumbers appends to dst the numbers of b's chunks that overlap the range r, in any order. Chunk n holds 1,024
// positions, starting at n*1024.
func (b *Bitmap) appendNumbers(dst []uint64, r envelope.Run) []uint64 {
	if r.First >= r.End {
		return dst
	}
	first := r.First / chunkSize
	last := (r.End - 1) / chunkSize
	if last-first < uint64(len(b.chunks)) {
		for number := first; number <= last; number++ {
			if b.chunks[number] != nil {
				dst = append(dst, number)
			}
		}
		return dst
	}
	for number := range b.chunks {
		if first <= number && number <= last {
			dst = append(dst, number)
		}
	}
	return dst
}

// inChunk returns the part of the range r that lies in the chunk with the given number.
func inChunk(r envelope.Run, number uint64) envelope.Run {
	return envelope.Run{First: max(r.First, number*chunkSize), End: min(r.End, (number+1)*chunkSize)}
}

// Has reports whether a position is in b.
func (b *Bitmap) Has(position uint64) bool {
	c := b.chunks[position/chunkSize]
	return c != nil && c.has(position)
}

// First returns b's lowest position, or Everywhere.End if b is empty.
func (b *Bitmap) First() uint64 {
	first := Everywhere.End / chunkSize
	for number := range b.chunks {
		first = min(first, number)
	}
	if c := b.chunks[first]; c != nil {
		return c.first(first)
	}
	return Everywhere.End
}

// End returns a position after all of b's positions. It is at most 1,024 past the last one, or zero if b is empty.
func (b *Bitmap) End() (end uint64) {
	for number := range b.chunks {
		end = max(end, (number+1)*chunkSize)
	}
	return end
}

// Cover returns a few ranges of positions, in rising order, that together contain every position of b. The ranges may
// contain other positions too, because only a long gap starts a new range.
func (b *Bitmap) Cover() (cover envelope.Runs) {
	numbers := b.appendNumbers(nil, Everywhere)
	slices.Sort(numbers)
	for i, number := range numbers {
		if i > 0 && number-numbers[i-1] <= coverGap {
			cover[len(cover)-1].End = (number + 1) * chunkSize
		} else {
			cover = append(cover, envelope.Run{First: b.chunks[number].first(number), End: (number + 1) * chunkSize})
		}
	}
	// End each range right after its last position. A thousand more records may be hundreds of megabytes.
	reader := b.Reader()
	for i, run := range cover {
		for position := range reader.All(run.End-chunkSize, run.End) {
			cover[i].End = position + 1
		}
	}
	return cover
}

// coverGap is the longest gap between positions that is still read as part of one range, measured in chunks of 1,024
// positions. No journal entry is that long. Across a shorter gap, it is quicker to keep reading the journal than to
// search for the next entry.
const coverGap = 256

// Reader returns a reader of b. b must not change while the reader is in use.
func (b *Bitmap) Reader() *Reader {
	return &Reader{load: func(number uint64) *chunk { return b.chunks[number] }}
}

// Len returns how many positions b has.
func (b *Bitmap) Len() uint64 { return b.count }

// Empty reports whether b has no position.
func (b *Bitmap) Empty() bool { return b.count == 0 }

// Clone returns a copy of b. The copy has no unsaved changes, so Flush would write nothing for it.
func (b *Bitmap) Clone() *Bitmap {
	clone := &Bitmap{}
	for number, c := range b.chunks {
		clone.put(number, *c)
	}
	return clone
}

// Flush saves b's changes. It adds to notes the keys and values that, once committed, make the stored set s equal to b.
// b and s must have been equal at the last Flush or Load.
func (b *Bitmap) Flush(notes journal.Notes, s Set) {
	for number := range b.changed {
		if c := b.chunks[number]; c != nil {
			notes[s.key(number)] = c.encode()
		} else if len(s.Journal.Note(s.key(number))) > 0 {
			notes[s.key(number)] = nil
		}
	}
	if len(b.changed) > 0 {
		// Make a new map, because a cleared map would stay large, and slow to iterate over.
		b.changed = map[uint64]bool{}
	}
}
