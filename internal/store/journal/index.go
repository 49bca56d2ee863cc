package journal

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"iter"
	"slices"

	"github.com/relay/relay/internal/base/wire"
)

// A Tag is a short hash by which a record can be found.
type Tag uint16

// Append appends t to an entry's Tags.
func (t Tag) Append(tags []byte) []byte { return binary.LittleEndian.AppendUint16(tags, uint16(t)) }

// leastIndexed is the size from which a segment is worth an index.
const leastIndexed = 512 << 10

// An index has the tags of a run of a segment's entries. It is, for each, its position and its offset,
// as uvarints to add to those of the one before, and its tags behind their length. An entry with no tags
// may hold anything.
//
// The newest segment's is in memory. It is written, unsynced, when the segment ends. A segment without
// one, such as a rewritten one, is read whole.
type index struct {
	first, last Place
	items       []byte
}

func (x *index) add(e *Entry) {
	if len(x.items) == 0 {
		x.first = e.Place
		x.last = Place{}
	}
	x.items = wire.Bytes(
		wire.Uints(x.items, e.Place.Position-x.last.Position, uint64(e.Place.Offset-x.last.Offset)),
		e.Tags,
	)
	x.last = e.Place
}

// matches returns the places of the entries in a segment's index that may hold a tag.
func matches(items []byte, segment uint64, tag Tag) (places []Place) {
	at := Place{Segment: segment}
	for r := (wire.Reader{Rest: items}); r.More(); {
		at.Position += r.Uint()
		at.Offset += int64(r.Uint())
		tags := r.Bytes()
		found := len(tags) == 0
		for ; len(tags) >= 2 && !found; tags = tags[2:] {
			found = Tag(binary.LittleEndian.Uint16(tags)) == tag
		}
		if found {
			places = append(places, at)
		}
	}
	return places
}

func (j *Journal) indexes() bool { return j.opts.Tags != nil && j.opts.SegmentBytes >= leastIndexed }

// indexBytes returns the room that the newest segment's index will take. The caller holds j.mu.
func (j *Journal) indexBytes() int64 {
	if len(j.segments) == 0 || j.newest().Size < leastIndexed {
		return 0
	}
	return int64(len(j.tags.items))
}

// appendIndex appends the frame with the newest segment's index, if it is to have one. The caller has the turn.
func (j *Journal) appendIndex(dst []byte, s Segment) []byte {
	if !j.indexes() || s.Size < leastIndexed || s.First == s.End {
		return dst
	}
	items, err := j.wholeIndex(s)
	if err != nil {
		return dst
	}
	const summaryBytes = 4 << 10 // room for that too, or appending it would copy the index
	return appendTrailed(slices.Grow(dst, len(items)+summaryBytes), s, kindIndex, items)
}

// wholeIndex returns the newest segment's index with the entries that an earlier process wrote. A start
// does not wait to tag those.
func (j *Journal) wholeIndex(s Segment) ([]byte, error) {
	if len(j.tags.items) > 0 {
		if j.tags.first.Position == s.First {
			return j.tags.items, nil
		}
		s.Size = j.tags.first.Offset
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
			return nil, errors.Join(err, errUnindexed) // so that a search meets the damage, and reports it
		}
		if f.isEntry() {
			e := f.entry(s.number)
			e.Tags = j.opts.Tags(&e)
			whole.add(&e)
		}
	}
	if rest := (wire.Reader{Rest: j.tags.items}); rest.More() {
		position := rest.Uint() - whole.last.Position
		offset := rest.Uint() - uint64(whole.last.Offset)
		whole.items = append(wire.Uints(whole.items, position, offset), rest.Rest...)
	}
	return whole.items, nil
}

var errUnindexed = errors.New("the segment has no index")

// Find is Scan for a record with a tag. It passes over most entries that have none.
func (j *Journal) Find(tag Tag, from, to uint64) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		scan := func(from Place, to uint64) bool {
			for e, err := range j.Scan(from, to) {
				if !yield(e, err) || err != nil {
					return false
				}
			}
			return true
		}
		for _, s := range j.Segments() {
			if s.End <= from || s.First >= to {
				continue
			}
			indexed, places, err := j.lookUp(s, tag)
			if err != nil {
				yield(nil, err)
				return
			}
			if !scan(Place{Position: max(from, s.First)}, min(to, indexed)) {
				return
			}
			for _, p := range places {
				if p.Position < min(to, s.End) && !j.findAt(p, from, yield) {
					return
				}
			}
		}
	}
}

// findAt yields the entry at a place, unless it is gone or ends before a position.
func (j *Journal) findAt(p Place, from uint64, yield func(*Entry, error) bool) bool {
	for e, err := range j.Scan(p, p.Position+1) {
		if (err != nil || e.End().Position > from) && (!yield(e, err) || err != nil) {
			return false
		}
	}
	return true
}

// lookUp returns the position from which a segment is indexed, and the matches from there on.
func (j *Journal) lookUp(s Segment, tag Tag) (indexed uint64, places []Place, err error) {
	j.mu.Lock()
	if j.tags.first.Segment == s.number && len(j.tags.items) > 0 {
		defer j.mu.Unlock()
		return min(j.tags.first.Position, s.End), matches(j.tags.items, s.number, tag), nil
	}
	j.mu.Unlock()

	file, r, err := j.openFrames(s, true)
	if errors.Is(err, fs.ErrNotExist) {
		return s.End, nil, nil
	} else if err != nil {
		return 0, nil, err
	}
	defer file.Close()
	f, ok, err := r.trailedFrame(r.size, kindSummary)
	if ok {
		f, ok, err = r.trailedFrame(f.offset, kindIndex)
	}
	if !ok || f.position != s.End {
		return s.End, nil, err
	}
	return s.First, matches(f.payload, s.number, tag), nil
}
