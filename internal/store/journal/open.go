package journal

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/relay/relay/internal/base/group"
	"github.com/relay/relay/internal/base/vfs"
)

// Open recovers the journal in opts.Dir. It needs no free space, and no content makes it fail.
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

// recover rebuilds the state from the newest sound snapshot on, and cuts a torn tail.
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
	if j.anchored { // any other is never appended to, and so can keep its damaged bytes
		size = r.end
	}
	return j.resume(r, size)
}

// resume cuts the newest segment to a size, and makes it the one to write. What the last process
// left past its last seal is stored first, since from now on it will be acknowledged and sent.
func (j *Journal) resume(r replay, size int64) error {
	name := j.path(*j.newest())
	err := vfs.Salvage(j.opts.FS, name, max(r.sealed-headerSize, 0), size)
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Op == "write" && errors.Is(err, syscall.ENOSPC) {
		err = vfs.Salvage(j.opts.FS, name, size, size) // a full copy-on-write volume cannot even overwrite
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
	if w := j.newWriter(); w.seal() == nil {
		j.newest().Size = w.offset
	} else {
		j.closeFile() // the next write begins a segment
	}
	return nil
}

// A replay is what reading one segment found.
type replay struct {
	anchored bool  // a sound snapshot
	sealed   int64 // the end of the last seal
	end      int64 // of the last frame that counts
}

// replay applies a segment's frames to the state. A frame before a seal always counts. After the
// last seal, frames count up to the first flaw, and tied entries only with their notes.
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
	j.summaries = map[uint64]*Summary{s.number: summary} // the newest segment is replayed last
	*result = replay{}
	j.state.Position = max(j.state.Position, s.First)
	apply := func(frames []frame) {
		for i := range frames {
			f := &frames[i]
			j.setAside(s, file, result.end, f.offset)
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
	if result.end == 0 { // a segment is born with sound frames, so this is no torn write
		j.report(s, file, 0, s.Size)
	}
	return nil
}

// wholeCommits returns the frames that run unbroken from an offset to the end of a commit.
func wholeCommits(frames []frame, offset int64) []frame {
	whole := 0
	for i, f := range frames {
		if f.offset != offset {
			break
		}
		offset = f.end()
		if f.kind != kindTied {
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
