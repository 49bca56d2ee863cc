package journal

import (
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"slices"
	"sort"

	"github.com/relay/relay/internal/base/vfs"
)

// Scan yields, in order, the entries that have a record in the range [from, to). It skips positions that were freed or
// damaged. After it yields an error, it stops. The entries stay valid for as long as the caller keeps them.
func (j *Journal) Scan(from Place, to uint64) iter.Seq2[*Entry, error] {
	return j.ScanInto(nil, from, to)
}

// ScanInto is like Scan, but reads into buffers. The entries stay valid only until buffers.Free is called.
func (j *Journal) ScanInto(buffers *Buffers, from Place, to uint64) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		at := from
		more := true
		for more && at.Position < to {
			var err error
			at.Position, more, err = j.scanSegment(buffers, at, to, yield)
			if err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// scanSegment yields the entries of one segment: the first segment that ends after the starting place. It returns the
// segment's end position, and whether the scan should continue.
func (j *Journal) scanSegment(
	buffers *Buffers, from Place, to uint64, yield func(*Entry, error) bool,
) (end uint64, more bool, err error) {
	j.files.RLock()
	s, finished, ok := j.segmentFrom(from.Position)
	if !ok || s.First >= to {
		j.files.RUnlock()
		return to, false, nil
	}
	file, r, err := j.openFrames(s, finished)
	j.files.RUnlock()
	if errors.Is(err, fs.ErrNotExist) {
		j.reportMissing(s)
		return s.End, true, nil
	}
	if err != nil {
		return 0, false, err
	}
	defer file.Close()

	r.buffers = buffers
	r.entriesOnly = true
	if from.Segment != s.number {
		from = j.hint(from.Position)
	}
	if from.Segment == s.number {
		r.skipTo(from)
	}

	to = min(to, s.End)
	for reached := s.First; reached < to; {
		start := r.offset
		f, err := r.next()
		if errors.Is(err, io.EOF) { // The file ends before the segment's last record.
			j.report(s, file, start, r.size)
			break
		}
		if err != nil {
			return 0, false, err
		}
		j.reportGap(s, file, start, f.offset)
		reached = f.position + uint64(f.count)
		if f.isEntry() && reached > from.Position && f.position < to {
			e := f.entry(s.number)
			if !yield(&e, nil) {
				return 0, false, nil
			}
		}
	}
	return s.End, true, nil
}

// segmentFrom returns the first segment that ends after a position. finished is false for the newest segment.
func (j *Journal) segmentFrom(position uint64) (s Segment, finished, ok bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	i := sort.Search(len(j.segments), func(i int) bool { return j.segments[i].End > position })
	if i == len(j.segments) {
		return Segment{}, false, false
	}
	return j.segments[i], i < len(j.segments)-1, true
}

// openFrames opens a segment for reading. The reader stops at s.Size. If whole is set, the reader stops at the end of
// the file instead. The file's size is then taken from the open file, because the size in a directory listing may be
// stale.
func (j *Journal) openFrames(s Segment, whole bool) (vfs.File, *frameReader, error) {
	file, err := j.opts.FS.OpenFile(j.path(s), os.O_RDONLY)
	if err != nil {
		return nil, nil, err
	}
	if whole {
		info, err := file.Stat()
		if err != nil {
			return nil, nil, errors.Join(err, file.Close())
		}
		s.Size = info.Size()
	}
	return file, &frameReader{file: file, salt: s.salt, size: s.Size}, nil
}

// Uncache tells the system that a segment will not be read soon.
func (j *Journal) Uncache(s Segment) {
	if file, err := j.opts.FS.OpenFile(j.path(s), os.O_RDONLY); err == nil {
		file.Uncache()
		_ = file.Close()
	}
}

// ScanRoutes is like Scan, but may skip the segments that have no record for any of the destinations in routes. It
// skips only finished segments whose Summary is already in memory.
func (j *Journal) ScanRoutes(from Place, to uint64, routes ...string) iter.Seq2[*Entry, error] {
	return j.ScanRoutesInto(nil, from, to, routes...)
}

// ScanRoutesInto is like ScanRoutes, but reads into buffers, as ScanInto does.
func (j *Journal) ScanRoutesInto(buffers *Buffers, from Place, to uint64, routes ...string) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		segments := j.Segments()
		for _, s := range segments[:max(len(segments)-1, 0)] {
			if s.End <= from.Position || s.First >= to {
				continue
			}
			summary, known := j.KnownSummary(s)
			hasRecords := func(route string) bool { return summary.Routes[route].Tally.Count > 0 }
			if !known || slices.ContainsFunc(routes, hasRecords) {
				continue
			}
			for e, err := range j.ScanInto(buffers, from, s.First) {
				if !yield(e, err) || err != nil {
					return
				}
			}
			from = Place{Position: s.End}
		}
		j.ScanInto(buffers, from, to)(yield)
	}
}
