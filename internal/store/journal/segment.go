package journal

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/internal/base/vfs"
)

// Format is the version of the files that this package writes. It ends each segment's name, where
// damage to the file cannot reach it. A segment of an older format is valid in this format too.
const Format = 3

const nameFormat = "%010d-%016x-%08x.j%d" // number, first position, salt, format

// A Segment is one file of the journal.
type Segment struct {
	First, End uint64 // the positions in it
	Size       int64
	Modified   time.Time // when its last entry was written

	number uint64
	salt   uint32
	format int
}

// Number identifies s among the segments that its journal has ever had. A rewrite keeps it.
func (s Segment) Number() uint64 { return s.number }

func (s Segment) name() string { return fmt.Sprintf(nameFormat, s.number, s.First, s.salt, s.format) }

func (j *Journal) path(s Segment) string { return filepath.Join(j.opts.Dir, s.name()) }

// listSegments returns the directory's segments, oldest first, and clears away unfinished ones.
func (j *Journal) listSegments() ([]Segment, error) {
	files, err := j.opts.FS.ReadDir(j.opts.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var segments []Segment
	for _, file := range files {
		var s Segment
		if _, err := fmt.Sscanf(file.Name(), nameFormat, &s.number, &s.First, &s.salt, &s.format); err != nil {
			continue
		}
		switch {
		case s.format > Format:
			const text = "%s has format %d and this relay reads format %d: run a newer relay"
			return nil, fmt.Errorf(text, j.opts.Dir, s.format, Format)
		case strings.HasSuffix(file.Name(), vfs.TempSuffix) && !j.opts.ReadOnly:
			_ = j.opts.FS.Remove(filepath.Join(j.opts.Dir, file.Name()))
		case file.Name() == s.name():
			info, err := j.opts.FS.Stat(j.path(s)) // the listing's own size may be stale
			if err != nil {
				return nil, err
			}
			s.Size = info.Size()
			s.Modified = info.ModTime()
			segments = append(segments, s)
		}
	}
	slices.SortFunc(segments, func(a, b Segment) int { return cmp.Compare(a.number, b.number) })
	for i := 1; i < len(segments); i++ {
		segments[i-1].End = segments[i].First
	}
	return segments, nil
}

// upgrade renames the segments of an older format, so that older relays refuse the directory.
// It needs no free space, and any part of it that a power cut undoes is done again.
func (j *Journal) upgrade() error {
	for i, old := range slices.Backward(j.segments) {
		if old.format == Format {
			continue
		}
		j.segments[i].format = Format
		if err := j.opts.FS.Rename(j.path(old), j.path(j.segments[i])); err != nil {
			return err
		}
	}
	return nil // resume syncs the directory before anything is written
}

// Segments returns the journal's files, oldest first.
func (j *Journal) Segments() []Segment {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.segments)
}

// First returns the oldest position that the journal still holds.
func (j *Journal) First() uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.segments) == 0 {
		return j.state.Position
	}
	return j.segments[0].First
}

// Size returns the bytes in the journal's files, with the index that is still to be written.
func (j *Journal) Size() (size int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for i := range j.segments {
		size += j.segments[i].Size
	}
	return size + j.indexBytes()
}

// Drop unlinks, oldest first, the segments that hold nothing at or after a position. The newest
// goes too if it has entries, once another has taken over its notes.
func (j *Journal) Drop(before uint64) (err error) {
	for dropped := true; dropped && err == nil; {
		j.queue.Alone(func() { dropped, err = j.dropOldest(before) })
	}
	return err
}

func (j *Journal) dropOldest(before uint64) (bool, error) {
	if j.closed {
		return false, ErrClosed
	}
	if len(j.segments) == 0 || j.segments[0].End > before {
		return false, nil
	}
	oldest := j.segments[0]
	if len(j.segments) == 1 && oldest.First == oldest.End {
		return false, nil
	}
	if len(j.segments) == 1 || !j.anchored {
		if err := j.roll(); err != nil {
			return false, j.fail(err)
		}
	}
	if err := j.unlink(0); err != nil {
		return false, err
	}
	return true, j.opts.FS.SyncDir(j.opts.Dir) // or a power cut could bring back an older one only
}

// unlink removes the i'th segment, whose positions become those of the one before it. The caller
// has the turn.
func (j *Journal) unlink(i int) error {
	j.files.Lock()
	defer j.files.Unlock()
	s := j.segments[i]
	if err := j.opts.FS.Remove(j.path(s)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if i > 0 {
		j.segments[i-1].End = s.End
		delete(j.summaries, j.segments[i-1].number)
	}
	j.segments = slices.Delete(j.segments, i, i+1)
	delete(j.summaries, s.number)
	return nil
}

// Roll ends the newest segment, so that it can be rewritten.
func (j *Journal) Roll() (err error) {
	j.queue.Alone(func() {
		if j.closed {
			err = ErrClosed
			return
		}
		err = j.roll()
		if err != nil {
			err = j.fail(err)
		}
	})
	return err
}

// SegmentBytes returns the size past which a segment is ended.
func (j *Journal) SegmentBytes() int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.opts.SegmentBytes
}

// SetSegmentBytes changes that size. The newest segment may end sooner for it, but not later.
func (j *Journal) SetSegmentBytes(size int64) {
	j.queue.Alone(func() {
		j.nextSize = size
		j.rollAt = min(j.rollAt, max(size, 4*j.opening))
	})
}

// RollBytes returns about how many bytes Roll adds.
func (j *Journal) RollBytes() int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.opening
}
