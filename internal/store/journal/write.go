package journal

import (
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/relay/relay/internal/base/vfs"
)

const (
	// writeChunk bounds the memory in which frames are gathered for one write call.
	writeChunk = 256 << 10
	// maxPadding is how far ahead of small commits the newest segment is filled with zeros.
	maxPadding = 128 << 10
	pageBytes  = 4 << 10
)

func newEpoch() uint64 { return rand.Uint64() | 1 }

// flush writes a group of commits and the pending notes, and shows them to readers only then.
func (j *Journal) flush(commits []*Commit) error {
	if j.closed {
		return ErrClosed
	}
	j.mu.Lock()
	noted := maps.Clone(j.pending)
	j.mu.Unlock()

	sync := slices.ContainsFunc(commits, func(c *Commit) bool { return !c.Lazy })
	// The pending notes go first, so that a commit can count on notes that were set before it.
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
		j.synced = Place{Position: w.head.Position, Offset: w.offset - headerSize} // all but the seal
	}
	j.publish(commits, noted, w)
	return nil
}

func (j *Journal) newest() *Segment { return &j.segments[len(j.segments)-1] }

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
				j.tags.add(&c.Entries[i])
			}
		}
		j.state.notes.set(c.Notes)
		j.state.Totals = j.state.Totals.without(c.forget)
	}
	j.written(noted)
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

// fail gives up the newest segment: after a failed write or fsync, nothing says what the disk
// holds, and a second fsync would report a success that is not one. The next segment begins at
// the last good position, which hides whatever of the failed group could not be cut.
func (j *Journal) fail(err error) error {
	if j.opts.OnError != nil {
		j.opts.OnError(err)
	}
	j.epoch = newEpoch()
	if j.file != nil {
		j.closeFile()
		_ = j.salvage()
		_ = j.roll() // the next write tries again
	}
	return err
}

// salvage cuts the newest segment after its last commit, and stores afresh what was not synced.
func (j *Journal) salvage() error {
	s := j.newest()
	err := vfs.Salvage(j.opts.FS, j.path(*s), j.synced.Offset, s.Size)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	j.synced = Place{Position: s.End, Offset: s.Size}
	return nil
}

// leaveSegment closes the newest segment with all of its entries on the disk. Its notes do not
// matter, since the next snapshot has them.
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
		j.tags = index{items: j.tags.items[:0]}
		j.mu.Unlock()
	}
	return err
}

// appendSummary ends the newest segment with its index and summary, unsynced. If they are lost, a scan stands in.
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
	if _, err := j.file.WriteAt(last, s.Size); err == nil {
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
		_ = j.file.Truncate(size) // if the zeros stay, nothing reads them
	}
	_ = j.file.Close()
	j.file = nil
	j.padded = 0
}

// roll begins a new segment.
func (j *Journal) roll() error {
	if err := j.leaveSegment(); err != nil {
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
		_ = j.opts.FS.Remove(j.path(s))
		return err
	}
	j.anchored = true
	j.unsynced = false
	j.synced = Place{Position: s.First, Offset: s.Size}
	j.rollAt = max(j.nextSize, 4*s.Size) // so that large notes are not most of what is written
	j.mu.Lock()
	j.segments = append(j.segments, s)
	j.opening = s.Size
	j.summaries[s.number] = newSummary()
	j.opts.SegmentBytes = j.nextSize
	j.mu.Unlock()
	return nil
}

// A writer lays one group's frames at the end of the newest segment. It keeps its first error.
type writer struct {
	*Journal
	segment Segment
	head    Head
	offset  int64 // of the next frame
	written int64 // where the buffer goes
	now     time.Time
	prefix  []byte
	err     error
}

func (j *Journal) newWriter() *writer {
	j.buffer = j.buffer[:0]
	head := Head{j.state.Position, j.state.Totals.clone()}
	s := *j.newest()
	return &writer{Journal: j, segment: s, head: head, offset: s.Size, written: s.Size, now: time.Now()}
}

func (w *writer) commit(c *Commit) {
	kind := kindEntry
	if len(c.Notes) > 0 {
		kind = kindTied
	}
	for i := range c.Entries {
		e := &c.Entries[i]
		e.Place = Place{w.head.Position, w.segment.number, w.offset}
		e.Epoch = w.epoch
		e.Time = w.now
		for k := range e.Routes {
			r := &e.Routes[k]
			r.Before = w.head.Totals.Of(r.Destination)
			w.head.Totals.recent[r.Destination] = r.Before.Plus(r.Tally)
		}
		if e.Tags == nil && w.indexes() {
			e.Tags = w.opts.Tags(e)
		}
		w.prefix = e.appendPrefix(w.prefix[:0])
		w.frame(frame{kind: kind, count: uint32(e.Count), payload: w.prefix}, e.Body)
		e.next = w.offset
	}
	if len(c.Notes) > 0 {
		w.frame(frame{kind: kindNotes, payload: c.Notes.encode(nil)}, nil)
	}
	if len(c.forget) > 0 {
		w.head.Totals = w.head.Totals.without(c.forget)
		w.frame(frame{kind: kindForget, payload: encodeNames(c.forget)}, nil)
	}
}

func (w *writer) frame(f frame, body []byte) {
	f.position = w.head.Position
	f.epoch = w.epoch
	w.buffer = appendFrame(w.buffer, w.segment.salt, f, body)
	if len(w.buffer)+len(body) <= writeChunk {
		w.buffer = append(w.buffer, body...)
	} else {
		w.drain()
		w.write(body)
	}
	w.offset += headerSize + int64(len(f.payload)+len(body))
	w.head.Position += uint64(f.count)
}

func (w *writer) write(b []byte) {
	if w.err == nil && len(b) > 0 {
		_, w.err = w.file.WriteAt(b, w.written)
		w.written += int64(len(b))
	}
}

func (w *writer) drain() {
	w.write(w.buffer)
	w.buffer = w.buffer[:0]
}

func (w *writer) finish(sync bool) error {
	w.drain()
	if w.err != nil || !sync {
		return w.err
	}
	w.pad()
	start := time.Now()
	if err := w.file.Sync(); err != nil {
		return err
	}
	if w.opts.OnSync != nil {
		w.opts.OnSync(time.Since(start))
	}
	return w.seal()
}

// pad writes zeros for the next small commits to overwrite. Their fsyncs then change no metadata,
// and take a fraction of the time. To recovery, the zeros are a torn tail.
func (w *writer) pad() {
	padding := min(maxPadding, w.opts.SegmentBytes/16)
	small := w.offset-w.segment.Size <= padding/8
	idle := w.head.Position == w.segment.First
	if small && !idle && w.offset+headerSize > w.padded {
		// A page at a time. Linux caches one large write as one unit, and counts all of it as written
		// again whenever a commit changes a part.
		var zeros [pageBytes]byte
		for at := w.offset; at < w.offset+padding; {
			end := min(at-at%pageBytes+pageBytes, w.offset+padding)
			if _, err := w.file.WriteAt(zeros[:end-at], at); err != nil {
				break // the commit does not need them
			}
			at = end
		}
		w.padded = w.offset + padding
	}
}

func (w *writer) seal() error {
	w.frame(frame{kind: kindSeal}, nil)
	w.drain()
	return w.err
}
