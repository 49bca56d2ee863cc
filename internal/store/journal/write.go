package journal

import (
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/relay/relay/internal/base/vfs"
)

func newEpoch() uint64 { return rand.Uint64() | 1 }

// flush writes a group of commits, and the changes from SetNote that are not written yet. Readers see the commits only
// after the write has succeeded. If any commit needs an fsync, the fsync must succeed first too.
func (j *Journal) flush(commits []*Commit) error {
	if j.closed {
		return ErrClosed
	}
	j.mu.Lock()
	noted := maps.Clone(j.pending)
	j.mu.Unlock()

	sync := slices.ContainsFunc(commits, func(c *Commit) bool { return !c.Lazy })
	// Write the notes from SetNote first, so that no commit reaches the disk before a note that was set earlier.
	commits = slices.Insert(slices.Clip(commits), 0, &Commit{Notes: noted})
	empty := !slices.ContainsFunc(commits, (*Commit).changesAnything)
	if empty && (!sync || !j.unsynced) {
		return nil
	}

	if j.file == nil || j.newest().Size >= j.rollAt {
		if err := j.roll(); err != nil {
			return j.fail(err)
		}
	}

	w := j.newWriter()
	for _, c := range commits {
		w.commit(c)
	}
	if err := w.finish(sync); err != nil {
		return j.fail(err)
	}

	j.unsynced = !sync
	if sync {
		// The last frame only marks that the earlier bytes are synced. It was written after the fsync, so it does not
		// count as synced itself.
		j.synced = Place{Position: w.head.Position, Offset: w.offset - headerSize}
	}
	j.publish(commits, noted, w)
	return nil
}

func (j *Journal) publish(commits []*Commit, noted Notes, w *writer) {
	j.mu.Lock()
	moved := w.head.Position != j.state.Position
	j.state.Totals = w.head.Totals
	summary := j.summaries[j.newest().number]
	for _, c := range commits {
		for i := range c.Entries {
			j.state.add(&c.Entries[i])
			summary.add(&c.Entries[i])
			j.hints.add(c.Entries[i].Place)
			if j.indexes() {
				j.tagIndex.add(&c.Entries[i])
			}
		}
		j.state.notes.set(c.Notes)
		j.state.Totals = j.state.Totals.without(c.forget)
	}

	j.clearPending(noted)
	newest := j.newest()
	newest.Size = w.offset
	newest.End = w.head.Position
	if moved {
		newest.Modified = w.now
	}
	j.mu.Unlock()

	if moved && j.opts.OnCommit != nil {
		j.opts.OnCommit()
	}
}

// fail stops using the newest segment, and returns err. After a failed write or fsync, the contents of the file are
// unknown, and a second fsync could report success falsely.
//
// The next segment begins at the position after the last successful commit. So readers ignore the frames of the failed
// commits, even if those frames could not be removed from the old file.
func (j *Journal) fail(err error) error {
	if j.opts.OnError != nil {
		j.opts.OnError(err)
	}
	j.epoch = newEpoch()
	if j.file != nil {
		j.closeFile()
		_ = j.salvage()
		// If no new segment can be begun now, the next write tries again.
		_ = j.roll()
	}
	return err
}

// salvage truncates the newest segment's file after its last successful commit. It then writes the file's unsynced
// bytes again, and syncs them.
func (j *Journal) salvage() error {
	s := j.newest()
	err := vfs.Salvage(j.opts.FS, j.path(*s), j.synced.Offset, s.Size)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	j.synced = Place{Position: s.End, Offset: s.Size}
	return nil
}
