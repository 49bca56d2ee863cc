package journal

import "time"

const (
	// writeChunk bounds the memory in which frames are gathered for one write call.
	writeChunk = 256 << 10
	// maxPadding is the largest number of zero bytes that are written after a small commit, so that the next commits
	// need not grow the file.
	maxPadding = 128 << 10
	pageBytes  = 4 << 10
)

// A writer writes the frames of one group of commits at the end of the newest segment. After an error, the writer
// writes nothing more, and keeps that error.
type writer struct {
	*Journal
	segment Segment
	head    Head
	offset  int64 // the file offset of the next frame
	written int64 // the file offset at which the buffered frames will be written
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
		kind = kindAtomicEntry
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

// pad writes zeros after the last frame, for the next small commits to overwrite. Those commits then do not grow the
// file, so their fsyncs change no metadata and are much quicker. After a crash, Open treats the zeros as an unfinished
// write, and removes them.
func (w *writer) pad() {
	padding := min(maxPadding, w.opts.SegmentBytes/16)
	small := w.offset-w.segment.Size <= padding/8
	idle := w.head.Position == w.segment.First
	if small && !idle && w.offset+headerSize > w.padded {
		// Write one page at a time. Linux caches a large write as one unit, and counts the whole unit as written
		// again whenever a commit changes a part of it.
		var zeros [pageBytes]byte
		for at := w.offset; at < w.offset+padding; {
			end := min(at-at%pageBytes+pageBytes, w.offset+padding)
			if _, err := w.file.WriteAt(zeros[:end-at], at); err != nil {
				break // The padding only helps speed, so the commit is valid without it.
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
