package journal

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/relay/relay/internal/base/group"
	"github.com/relay/relay/internal/base/vfs"
)

// Open opens the journal in opts.Dir, and recovers its state from the files. It succeeds even if the disk is full, or
// the segments are damaged.
func Open(opts Options) (*Journal, error) {
	opts.SegmentBytes = cmp.Or(opts.SegmentBytes, 16<<20)
	j := &Journal{
		opts:      opts,
		state:     newState(),
		pending:   Notes{},
		summaries: map[uint64]*Summary{},
		epoch:     newEpoch(),
		rollAt:    opts.SegmentBytes,
		nextSize:  opts.SegmentBytes,
		closed:    opts.ReadOnly,
	}
	j.queue = group.New(j.flush)
	if !opts.ReadOnly {
		if err := vfs.MkdirAll(opts.FS, opts.Dir); err != nil {
			return nil, err
		}
	}

	j.loadDamage()

	var err error
	j.segments, err = j.listSegments()
	if err != nil {
		return nil, err
	}
	if !opts.ReadOnly {
		if err := j.upgrade(); err != nil {
			return nil, err
		}
	}
	if len(j.segments) > 0 {
		if err := j.recover(); err != nil {
			return nil, err
		}
	}
	j.foundAtOpen = j.metDamage
	return j, nil
}

// listSegments returns the directory's segments, oldest first. It deletes temporary files that a crash left behind.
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
			info, err := j.opts.FS.Stat(j.path(s)) // The size in the listing may be stale.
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

// upgrade renames the segment files of an older format, so that their names show the current Format. Older versions of
// relay then refuse the directory. upgrade needs no free space. If a power cut undoes some of the renames, the next
// Open repeats them.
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
	// The renames need no sync here, because Open syncs the directory before anything new is written.
	return nil
}
