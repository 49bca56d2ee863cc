package journal

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/relay/relay/internal/base/vfs"
)

// Roll finishes the newest segment and begins a new segment. Rewrite accepts only finished segments.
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

// SegmentBytes returns the file size after which the journal begins a new segment.
func (j *Journal) SegmentBytes() int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.opts.SegmentBytes
}

// SetSegmentBytes changes the file size after which the journal begins a new segment. A smaller size applies to the
// newest segment at once. A larger size applies from the next segment on.
func (j *Journal) SetSegmentBytes(size int64) {
	j.queue.Alone(func() {
		j.nextSize = size
		j.rollAt = min(j.rollAt, max(size, 4*j.opening))
	})
}

// RollBytes returns about how many bytes a call to Roll would add to the journal.
func (j *Journal) RollBytes() int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.opening
}

// roll begins a new segment.
func (j *Journal) roll() error {
	if err := j.leaveSegment(); err != nil {
		return err
	}
	if err := j.removeStray(); err != nil {
		return err
	}
	j.numbered++
	s := Segment{
		First:    j.state.Position,
		End:      j.state.Position,
		Modified: time.Now(),
		number:   j.numbered,
		salt:     rand.Uint32(),
		format:   Format,
	}

	snapshot := appendFrame(nil, s.salt, frame{kind: kindSnapshot, position: s.First, payload: j.state.encode()}, nil)
	start := appendFrame(slices.Concat(snapshot, snapshot), s.salt, frame{kind: kindSeal, position: s.First}, nil)
	s.Size = int64(len(start))
	err := vfs.WriteFile(j.opts.FS, j.path(s), start)
	if err == nil {
		j.file, err = j.opts.FS.OpenFile(j.path(s), os.O_WRONLY)
	}
	if err != nil {
		j.stray = j.path(s)
		// If the new segment's file cannot be deleted now, the next call to roll tries again.
		_ = j.removeStray()
		return err
	}

	j.anchored = true
	j.unsynced = false
	j.synced = Place{Position: s.First, Offset: s.Size}
	// Let the segment grow to at least four times the size of its snapshots. The snapshots contain all the notes, so
	// with large notes they would otherwise be most of what is written.
	j.rollAt = max(j.nextSize, 4*s.Size)
	j.mu.Lock()

	j.segments = append(j.segments, s)
	j.opening = s.Size
	j.summaries[s.number] = newSummary()
	j.opts.SegmentBytes = j.nextSize
	j.mu.Unlock()
	return nil
}

// removeStray deletes the segment file that a failed call to roll has left, if there is one. If the file stayed until
// the later segments were dropped, Open would mistake it for a segment that has lost its records.
func (j *Journal) removeStray() error {
	if j.stray == "" {
		return nil
	}
	if err := j.opts.FS.Remove(j.stray); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	j.stray = ""
	return nil
}

// leaveSegment makes all the newest segment's entries durable, and closes its file. The segment's notes need no sync,
// because the next segment's snapshot has them.
func (j *Journal) leaveSegment() (err error) {
	switch {
	case j.synced.Position == j.state.Position:
	case j.file == nil:
		err = j.salvage()
	default:
		err = j.file.Sync()
		if err == nil {
			j.synced = Place{Position: j.state.Position, Offset: j.newest().Size}
		}
	}
	if err == nil {
		j.appendSummary()
		j.closeFile()
		j.mu.Lock()
		j.tagIndex = index{items: j.tagIndex.items[:0]}
		j.mu.Unlock()
	}
	return err
}

// appendSummary writes the newest segment's index and summary at the end of its file. It does not sync them: if they
// are lost, a reader scans the segment instead.
func (j *Journal) appendSummary() {
	if j.file == nil {
		return
	}
	j.mu.Lock()
	s := *j.newest()
	summary := j.summaries[j.newest().number]
	j.mu.Unlock()

	last := j.appendIndex(nil, s)
	if len(summary.Routes)+len(last) == 0 {
		return
	}
	last = summary.appendFrame(last, s)
	_, err := j.file.WriteAt(last, s.Size)
	if err == nil {
		j.mu.Lock()
		j.newest().Size += int64(len(last))
		j.mu.Unlock()
	}
}

func (j *Journal) closeFile() {
	if j.file == nil {
		return
	}
	if size := j.newest().Size; j.padded > size {
		_ = j.file.Truncate(size) // Remove the padding of zeros. If this fails, the zeros stay, which does no harm.
	}
	_ = j.file.Close()
	j.file = nil
	j.padded = 0
}
