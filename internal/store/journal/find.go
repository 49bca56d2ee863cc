package journal

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"iter"

	"github.com/relay/relay/internal/base/wire"
)

// Find is like Scan, but skips most entries that have no record with the tag. The caller must still check each record.
func (j *Journal) Find(tag Tag, from, to uint64) iter.Seq2[*Entry, error] {
	var tags TagSet
	tags.Add(tag)
	return j.FindAny(&tags, from, to)
}

// A TagSet has one bit for each Tag. Its zero value is empty.
type TagSet [1 << 16 / 64]uint64

// Add adds a tag to the set.
func (s *TagSet) Add(tag Tag) { s[tag/64] |= 1 << (tag % 64) }

func (s *TagSet) has(tag Tag) bool { return s[tag/64]&(1<<(tag%64)) != 0 }

// FindAny is like Find, for the records that have any of the tags.
func (j *Journal) FindAny(tags *TagSet, from, to uint64) iter.Seq2[*Entry, error] {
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
			indexed, places, err := j.lookUp(s, tags, from)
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

// findAt yields the entry at one place that a search by message id has found. It yields nothing if the entry has been
// freed, or lies wholly before the position from. It reports whether the search should continue.
func (j *Journal) findAt(p Place, from uint64, yield func(*Entry, error) bool) bool {
	for e, err := range j.Scan(p, p.Position+1) {
		if (err != nil || e.End().Position > from) && (!yield(e, err) || err != nil) {
			return false
		}
	}
	return true
}

// lookUp searches a segment's index, and returns the places of the entries that may have a tag. The index covers only
// the positions at or after the result indexed, so the caller must scan the earlier positions. If the segment has no
// index, indexed is the segment's end.
func (j *Journal) lookUp(s Segment, tags *TagSet, from uint64) (indexed uint64, places []Place, err error) {
	j.mu.Lock()
	if j.tagIndex.first.Segment == s.number && len(j.tagIndex.items) > 0 {
		defer j.mu.Unlock()
		return min(j.tagIndex.first.Position, s.End), matches(j.tagIndex.items, s.number, tags, from), nil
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
	return s.First, matches(f.payload, s.number, tags, from), nil
}

// matches returns the places of the entries in a segment's index that may have a record with a wanted tag. It leaves
// out the entries that end before the position from.
func matches(items []byte, segment uint64, wanted *TagSet, from uint64) (places []Place) {
	at := Place{Segment: segment}
	for r := (wire.Reader{Rest: items}); r.More(); {
		at.Position += r.Uint()
		at.Offset += int64(r.Uint())
		tags := r.Bytes()
		found := len(tags) == 0
		if !found && at.Position+uint64(len(tags)/2) <= from {
			continue
		}
		for ; len(tags) >= 2 && !found; tags = tags[2:] {
			found = wanted.has(Tag(binary.LittleEndian.Uint16(tags)))
		}
		if found {
			places = append(places, at)
		}
	}
	return places
}
