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

// lookUp searches a segment's index, and returns the places of the entries that may have the tag. The index covers only
// the positions at or after the result indexed, so the caller must scan the earlier positions. If the segment has no
// index, indexed is the segment's end.
func (j *Journal) lookUp(s Segment, tag Tag) (indexed uint64, places []Place, err error) {
	j.mu.Lock()
	if j.tagIndex.first.Segment == s.number && len(j.tagIndex.items) > 0 {
		defer j.mu.Unlock()
		return min(j.tagIndex.first.Position, s.End), matches(j.tagIndex.items, s.number, tag), nil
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

// matches returns the places of the entries in a segment's index that may have a record with the tag.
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
