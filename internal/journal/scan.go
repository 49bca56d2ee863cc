package journal

import (
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"sort"

	"github.com/relay/relay/internal/vfs"
)

// Scan yields the entries that hold a record at or after from and before to, in order. It passes
// over positions that were dropped or damaged. An error is the last thing that it yields.
// Entries stay valid for as long as the caller keeps them.
func (j *Journal) Scan(from Place, to uint64) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		for at := from; at.Position < to; {
			s, ok := j.segmentFrom(at.Position)
			if !ok || s.First >= to {
				return
			}
			more, err := j.scanSegment(s, at, min(to, s.End), yield)
			if err != nil {
				yield(nil, err)
			}
			if err != nil || !more {
				return
			}
			at = Place{Position: s.End}
		}
	}
}

// segmentFrom returns the first segment with a record at or after a position.
func (j *Journal) segmentFrom(position uint64) (Segment, bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	i := sort.Search(len(j.segments), func(i int) bool { return j.segments[i].End > position })
	if i == len(j.segments) {
		return Segment{}, false
	}
	return j.segments[i], true
}

func (j *Journal) scanSegment(s Segment, from Place, to uint64, yield func(*Entry, error) bool) (more bool, err error) {
	file, r, err := j.openFrames(s)
	if errors.Is(err, fs.ErrNotExist) {
		j.missing(s)
		return true, nil
	}
	if err != nil {
		return false, err
	}
	defer file.Close()
	if from.Segment == s.number {
		r.skipTo(from)
	}

	for reached := s.First; reached < to; {
		start := r.offset
		f, err := r.next()
		if errors.Is(err, io.EOF) { // short of the segment's last record
			j.report(s, file, start, s.Size)
			break
		}
		if err != nil {
			return false, err
		}
		j.setAside(s, file, start, f.offset)
		if reached = f.position + uint64(f.count); f.isEntry() && reached > from.Position && f.position < to {
			if e := f.entry(s.number); !yield(&e, nil) {
				return false, nil
			}
		}
	}
	return true, nil
}

func (j *Journal) openFrames(s Segment) (vfs.File, *frameReader, error) {
	file, err := j.opts.FS.OpenFile(j.path(s), os.O_RDONLY)
	return file, &frameReader{file: file, salt: s.salt, size: s.Size}, err
}
