package journal

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/relay/relay/internal/base/vfs"
)

// recover rebuilds the journal's state. It finds the newest undamaged snapshot, and applies the frames after that
// snapshot. If a crash interrupted the last write, recover removes the incomplete bytes.
func (j *Journal) recover() error {
	last := len(j.segments) - 1
	from := last + 1
	r := replay{}
	for from > 0 && !r.anchored {
		from--
		if err := j.replay(from, &r); err != nil {
			return err
		}
		if from == last {
			j.anchored = r.anchored
		}
		if !r.anchored && from > 0 {
			j.state = newState()
		}
	}
	for i := from + 1; i <= last; i++ {
		if err := j.replay(i, &r); err != nil {
			return err
		}
	}

	newest := j.newest()
	size := newest.Size
	newest.End = j.state.Position
	newest.Size = r.end
	j.numbered = newest.number
	if j.opts.ReadOnly {
		return nil
	}
	// Truncate the segment only if it has an undamaged snapshot. A segment without a snapshot is never appended to, so
	// its damaged bytes can stay.
	if j.anchored {
		size = r.end
	}
	return j.resume(r, size)
}

// resume truncates the newest segment to size bytes, and opens the segment for writing.
//
// The previous process may have written frames after its last fsync. resume first syncs those frames, because from now
// on their messages will be acknowledged and sent.
func (j *Journal) resume(r replay, size int64) error {
	name := j.path(*j.newest())
	err := vfs.Salvage(j.opts.FS, name, max(r.sealed-headerSize, 0), size)
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Op == "write" && errors.Is(err, syscall.ENOSPC) {
		// On a full copy-on-write volume, even overwriting fails. So only truncate and sync the file.
		err = vfs.Salvage(j.opts.FS, name, size, size)
	}
	j.synced = Place{Position: j.state.Position, Offset: r.end}
	err = errors.Join(err, j.opts.FS.SyncDir(j.opts.Dir))
	if err != nil || !j.anchored {
		return err
	}

	j.file, err = j.opts.FS.OpenFile(name, os.O_WRONLY)
	if err != nil || r.sealed == r.end {
		return err
	}
	w := j.newWriter()
	err = w.seal()
	if err == nil {
		j.newest().Size = w.offset
	} else {
		j.closeFile() // The next write begins a new segment.
	}
	return nil
}

// A replay describes what Open found when it read one segment. It is unrelated to an operator's replay of messages.
type replay struct {
	anchored bool  // true if the segment has an undamaged snapshot of the journal's state
	sealed   int64 // the offset after the last kindSeal frame, which marks the end of the synced bytes
	end      int64 // the offset after the last frame that was applied
}

// replay reads the i'th segment, and applies its frames to j.state. A kindSeal frame marks that all earlier bytes were
// synced, so every valid frame before such a mark is applied. After the last mark, frames are applied only up to the
// first invalid frame, and a commit that has notes is applied whole or not at all.
func (j *Journal) replay(i int, result *replay) error {
	s := j.segments[i]
	isNewest := i == len(j.segments)-1
	file, r, err := j.openFrames(s, true)
	if err != nil {
		return err
	}
	defer file.Close()

	s.Size = r.size
	j.segments[i].Size = r.size
	summary := newSummary()
	// Keep the summary (the counts of contents) of only the segment that is being read. The newest segment is read
	// last, so its summary stays.
	j.summaries = map[uint64]*Summary{s.number: summary}
	*result = replay{}
	j.state.Position = max(j.state.Position, s.First)

	apply := func(frames []frame) {
		for i := range frames {
			f := &frames[i]
			j.reportGap(s, file, result.end, f.offset)
			j.apply(s, f, summary)
			if f.kind == kindSnapshot {
				j.opening = 2*(f.end()-f.offset) + headerSize
			}
			result.anchored = result.anchored || f.kind == kindSnapshot
			result.end = f.end()
		}
	}

	var unsealed []frame
	for {
		f, err := r.next()
		if errors.Is(err, io.EOF) || (err == nil && !isNewest && f.position+uint64(f.count) > s.End) {
			break
		}
		if err != nil {
			return err
		}
		unsealed = append(unsealed, f)
		if f.kind == kindSeal {
			apply(unsealed)
			unsealed = unsealed[:0]
			result.sealed = f.end()
		}
	}

	apply(wholeCommits(unsealed, result.end))
	// A segment's file has valid frames from the moment that it is created. So a file with no valid frame was damaged:
	// an interrupted write cannot explain it.
	if result.end == 0 {
		j.report(s, file, 0, s.Size)
	}
	return nil
}

// wholeCommits returns the longest prefix of frames that begins at offset, has no gap between its frames, and does not
// end in the middle of a commit that has notes.
func wholeCommits(frames []frame, offset int64) []frame {
	whole := 0
	for i, f := range frames {
		if f.offset != offset {
			break
		}
		offset = f.end()
		if f.kind != kindAtomicEntry {
			whole = i + 1
		}
	}
	return frames[:whole]
}

func (j *Journal) apply(s Segment, f *frame, summary *Summary) {
	j.state.Position = max(j.state.Position, f.position)
	switch {
	case f.isEntry():
		e := f.entry(s.number)
		j.state.add(&e)
		summary.add(&e)
	case f.kind == kindNotes:
		j.state.notes.set(decodeNotes(f.payload))
	case f.kind == kindForget:
		j.state.Totals = j.state.Totals.without(decodeNames(f.payload))
	case f.kind == kindSnapshot:
		j.state = decodeState(f)
	}
}
