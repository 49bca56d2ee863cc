package journal

import (
	"bufio"
	"errors"
	"os"
	"slices"

	"github.com/relay/relay/internal/base/vfs"
)

// A Filter returns what to keep of an entry: the entry itself, one with the same positions whose
// routes hold fewer records, or nil.
type Filter func(*Entry) (*Entry, error)

// A Part is a finished segment and the filter for its entries. With a nil filter, nothing of it is
// kept or read.
type Part struct {
	Segment Segment
	Keep    Filter
}

// Rewrite replaces consecutive finished segments with one that holds only the entries that their
// filters keep, at their old positions, and no notes. The caller makes no other Rewrite or Drop
// meanwhile. Appends and scans go on.
//
// The new file takes the first segment's name, and the others are then unlinked in order. A segment
// ends where the next begins, so after a power cut at any step each position is read from one file.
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
		j.queue.Alone(func() { err = j.unlink(j.index(p.Segment)) })
		if err != nil {
			return err
		}
	}
	j.mu.Lock()
	j.summaries[merged.number] = summary
	j.mu.Unlock()
	return j.opts.FS.SyncDir(j.opts.Dir)
}

// anchor makes sure that the newest segment has the notes, which older ones are about to lose.
func (j *Journal) anchor() (err error) {
	anchored := false
	j.queue.Alone(func() { anchored = j.anchored && !j.closed })
	if anchored {
		return nil
	}
	return j.Roll()
}

func (j *Journal) index(s Segment) int {
	return slices.IndexFunc(j.segments, func(t Segment) bool { return t.number == s.number })
}

// install puts a rewritten file in the place of a segment's. The caller has the turn.
func (j *Journal) install(temp string, s Segment, size int64) error {
	j.files.Lock()
	defer j.files.Unlock()
	if err := j.opts.FS.Rename(temp, j.path(s)); err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.segments[j.index(s)].Size = size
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

// A rewriter lays out a rewritten segment: entries, a seal at its last position, and its summary.
// The seal tells a scan that the positions without an entry are holes, and not damage.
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
