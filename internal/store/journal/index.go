package journal

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/relay/relay/internal/base/wire"
)

// A Tag is a short hash by which a record can be found.
type Tag uint16

// Append appends t to an entry's Tags.
func (t Tag) Append(tags []byte) []byte { return binary.LittleEndian.AppendUint16(tags, uint16(t)) }

// leastIndexed is the size of the smallest segment that gets an index. A smaller segment is quick to read whole.
const leastIndexed = 512 << 10

// An index has the tags of consecutive entries of one segment. For each entry, items has three fields: the position and
// the offset, each as a uvarint difference from the previous entry's, and then the tags, after their length. An entry
// with no tags matches every search.
//
// The newest segment's index is in memory. It is written, without a sync, when the segment ends. A segment that has no
// index, such as a rewritten segment, is read whole.
type index struct {
	first, last Place
	items       []byte
}

func (x *index) add(e *Entry) {
	if len(x.items) == 0 {
		x.first = e.Place
		x.last = Place{}
	}
	x.items = wire.Uints(x.items, e.Place.Position-x.last.Position, uint64(e.Place.Offset-x.last.Offset))
	x.items = wire.Bytes(x.items, e.Tags)
	x.last = e.Place
}

func (j *Journal) indexes() bool { return j.opts.Tags != nil && j.opts.SegmentBytes >= leastIndexed }

// indexBytes returns the room that the newest segment's index will take. The caller holds j.mu.
func (j *Journal) indexBytes() int64 {
	if len(j.segments) == 0 || j.newest().Size < leastIndexed {
		return 0
	}
	return int64(len(j.tagIndex.items))
}

// appendIndex appends to dst a frame with the index of s, the newest segment. It appends nothing if the segment gets no
// index, for example because it is small. The caller must have the turn (the exclusive right to write, given by
// j.queue).
func (j *Journal) appendIndex(dst []byte, s Segment) []byte {
	if !j.indexes() || s.Size < leastIndexed || s.First == s.End {
		return dst
	}
	items, err := j.wholeIndex(s)
	if err != nil {
		return dst
	}
	// Grow the buffer enough for the segment's summary too, which follows the index. Otherwise appending the summary
	// would copy the whole index.
	const summaryBytes = 4 << 10
	return appendTrailed(slices.Grow(dst, len(items)+summaryBytes), s, kindIndex, items)
}

// wholeIndex returns the newest segment's complete index. Open does not index the entries that an earlier process
// wrote, so that a start is quick. wholeIndex reads and tags those entries now.
func (j *Journal) wholeIndex(s Segment) ([]byte, error) {
	if len(j.tagIndex.items) > 0 {
		if j.tagIndex.first.Position == s.First {
			return j.tagIndex.items, nil
		}
		s.Size = j.tagIndex.first.Offset
	}

	file, r, err := j.openFrames(s, false)
	if err != nil {
		return nil, err
	}
	defer file.Close()

	var whole index
	for r.offset < s.Size {
		start := r.offset
		f, err := r.next()
		if err != nil || f.offset != start {
			// The segment is damaged, so give it no index. A search then reads the whole segment, finds the damage, and
			// reports it.
			return nil, errors.Join(err, errUnindexed)
		}
		if f.isEntry() {
			e := f.entry(s.number)
			e.Tags = j.opts.Tags(&e)
			whole.add(&e)
		}
	}

	if rest := (wire.Reader{Rest: j.tagIndex.items}); rest.More() {
		position := rest.Uint() - whole.last.Position
		offset := rest.Uint() - uint64(whole.last.Offset)
		whole.items = append(wire.Uints(whole.items, position, offset), rest.Rest...)
	}
	return whole.items, nil
}

var errUnindexed = errors.New("the segment has no index")
