package journal

import (
	"errors"
	"io/fs"
	"slices"
)

// Drop deletes, oldest first, the segments that lie wholly before a position. Even the newest segment is deleted, if it
// has entries. In that case Drop first begins a new segment, which gets a copy of the notes.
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
	// Sync after each unlink. Otherwise a power cut could bring back an older segment without the next one.
	return true, j.opts.FS.SyncDir(j.opts.Dir)
}

// unlink deletes the i'th segment. If there is a previous segment, that one now ends where the deleted segment ended.
// The caller must have the exclusive right to write, so that no commit is written meanwhile.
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
