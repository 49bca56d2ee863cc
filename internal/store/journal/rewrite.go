package journal

import (
	"bufio"
	"errors"
	"os"

	"github.com/relay/relay/internal/base/vfs"
)

// A Filter decides what Rewrite keeps of an entry. It returns the entry itself to keep everything, or nil to keep
// nothing. It may also return a smaller entry that covers the same positions, but has fewer records in its Routes.
type Filter func(*Entry) (*Entry, error)

// A Part is one segment to rewrite, with the filter for its entries. The segment must be finished, which means that it
// is not the newest. If the filter is nil, no entry is kept, and the entries are not read.
type Part struct {
	Segment Segment
	Keep    Filter
}

// Rewrite replaces consecutive finished segments with one segment. The new segment has only the entries that the
// filters keep, at their old positions, and has no notes. Appends and scans may run meanwhile, but another Rewrite or a
// Drop must not.
//
// The new file takes the first segment's name. The other segments are then unlinked, oldest first. A segment always
// ends where the next segment begins. So after a power cut at any step, each position is read from exactly one file.
func (j *Journal) Rewrite(parts []Part) error {
	if err := j.anchor(); err != nil {
		return err
	}

	merged := parts[0].Segment
	temp := j.path(merged) + vfs.TempSuffix
	merged.End = parts[len(parts)-1].Segment.End
	summary, size, err := j.writeParts(temp, merged, parts)
	if err == nil {
		j.queue.Alone(func() { err = j.install(temp, merged, size) })
	}
	if err != nil {
		_ = j.opts.FS.Remove(temp)
		return err
	}

	for _, p := range parts[1:] {
		if err := j.opts.FS.SyncDir(j.opts.Dir); err != nil {
			return err
		}
		j.queue.Alone(func() { err = j.unlink(j.indexOf(p.Segment)) })
		if err != nil {
			return err
		}
	}

	j.mu.Lock()
	j.summaries[merged.number] = summary
	j.mu.Unlock()
	return j.opts.FS.SyncDir(j.opts.Dir)
}

// anchor makes sure that the newest segment has an undamaged snapshot of the notes, by beginning a new segment if
// necessary. Rewrite needs this, because it removes the notes from older segments.
func (j *Journal) anchor() (err error) {
	anchored := false
	j.queue.Alone(func() { anchored = j.anchored && !j.closed })
	if anchored {
		return nil
	}
	return j.Roll()
}

// install replaces the file of segment s with the rewritten file temp, by renaming temp. The caller must have the
// exclusive right to write, so that no commit is written meanwhile.
func (j *Journal) install(temp string, s Segment, size int64) error {
	j.files.Lock()
	defer j.files.Unlock()
	if err := j.opts.FS.Rename(temp, j.path(s)); err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.segments[j.indexOf(s)].Size = size
	delete(j.summaries, s.number)
	return nil
}

// writeParts writes and syncs a rewritten segment, and returns its summary and size.
func (j *Journal) writeParts(name string, merged Segment, parts []Part) (*Summary, int64, error) {
	file, err := j.opts.FS.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return nil, 0, err
	}
	w := rewriter{out: bufio.NewWriterSize(file, 64<<10), segment: merged, summary: newSummary()}
	for i := 0; i < len(parts) && err == nil; i++ {
		err = w.copy(j, parts[i])
	}
	if err == nil {
		err = w.finish()
	}
	if err == nil {
		err = file.Sync()
	}
	return w.summary, w.size, errors.Join(err, file.Close())
}

// A rewriter writes a rewritten segment: the entries, then a kindSeal frame with the segment's end position, then the
// summary. The kindSeal frame tells a scan that the file is complete: positions without an entry were freed, and not
// lost to damage.
type rewriter struct {
	out     *bufio.Writer
	segment Segment
	summary *Summary
	size    int64
	buffer  []byte
}

func (w *rewriter) copy(j *Journal, p Part) error {
	before, err := j.Summary(p.Segment)
	if err != nil {
		return err
	}
	defer func() {
		if !before.Latest.IsZero() {
			w.summary.Latest = before.Latest
		}
	}()
	for name, u := range before.Routes {
		if p.Keep == nil && u.Tally.Count > 0 {
			u.FreedTo = p.Segment.End
		}
		if u.FreedTo > 0 {
			w.summary.free(name, u.FreedTo)
		}
	}
	if p.Keep == nil {
		return nil
	}

	for e, err := range j.Scan(Place{Position: p.Segment.First}, p.Segment.End) {
		var kept *Entry
		if err == nil {
			kept, err = p.Keep(e)
		}
		if err == nil {
			err = w.entry(e, kept)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *rewriter) entry(old, kept *Entry) error {
	for _, r := range old.Routes {
		var now *Route
		if kept != nil {
			now = kept.Route(r.Destination)
		}
		if r.Tally.Count > 0 && (now == nil || now.Tally.Count < r.Tally.Count) {
			w.summary.free(r.Destination, old.End().Position)
		}
	}
	if kept == nil {
		return nil
	}

	e := *kept
	f := frame{
		kind:     kindEntry,
		position: e.Place.Position,
		epoch:    e.Epoch,
		count:    uint32(e.Count),
		payload:  e.appendPrefix(nil),
	}
	w.buffer = appendFrame(w.buffer[:0], w.segment.salt, f, e.Body)
	e.Place.Offset = w.size
	err := w.write(w.buffer, e.Body)
	e.next = w.size
	w.summary.add(&e)
	return err
}

func (w *rewriter) finish() error {
	w.summary.Rewritten = true
	seal := appendFrame(nil, w.segment.salt, frame{kind: kindSeal, position: w.segment.End}, nil)
	if err := w.write(seal, w.summary.appendFrame(nil, w.segment)); err != nil {
		return err
	}
	return w.out.Flush()
}

func (w *rewriter) write(parts ...[]byte) error {
	for _, b := range parts {
		n, err := w.out.Write(b)
		w.size += int64(n)
		if err != nil {
			return err
		}
	}
	return nil
}
