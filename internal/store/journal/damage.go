package journal

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/relay/relay/internal/base/vfs"
)

// Damage is a range of a segment that was synced, and can no longer be read.
type Damage struct {
	Segment       string
	Offset, Bytes int64
	KeptIn        string // the file that has a copy of the damaged bytes; empty if the copy could not be written
}

// Damaged returns how many damaged byte ranges have been found. The journal keeps a copy of each range in its "damaged"
// folder. So the count survives a restart, unless an operator has deleted those copies.
func (j *Journal) Damaged() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.damage)
}

// RecoveredPastDamage reports whether Open met damage. If so, some changes to the notes may be lost.
func (j *Journal) RecoveredPastDamage() bool { return j.foundAtOpen }

func (j *Journal) damageDir() string { return filepath.Join(j.opts.Dir, "damaged") }

// damageKey returns the key of a damaged range in j.damage. The key is the file name of the range's copy, without the
// format version, because an upgrade changes that version. For example, "7-0-1f.j2@512" gives "7-0-1f@512".
func damageKey(name string) string {
	segment, rest, _ := strings.Cut(name, ".")
	_, offset, _ := strings.Cut(rest, "@")
	return segment + "@" + offset
}

func (j *Journal) loadDamage() {
	j.damage = map[string]bool{}
	if j.opts.ReadOnly {
		return
	}
	copies, _ := j.opts.FS.ReadDir(j.damageDir())
	for _, c := range copies {
		if !strings.HasSuffix(c.Name(), vfs.TempSuffix) {
			j.damage[damageKey(c.Name())] = true
		}
	}
}

// reportGap reports the bytes between two valid frames as damage, if there are any such bytes.
func (j *Journal) reportGap(s Segment, file io.ReaderAt, from, to int64) {
	if from < to {
		j.report(s, file, from, to)
	}
}

// reportMissing is called when a segment's file is gone. It reports damage, unless the journal itself dropped or merged
// the segment.
func (j *Journal) reportMissing(s Segment) {
	var listed bool
	// Journal.Drop deletes a segment's file first, and then removes the segment from j.segments. So read j.segments
	// with the exclusive right to write, which waits until Drop has done both.
	j.queue.Alone(func() {
		listed = j.indexOf(s) >= 0
		if listed && j.newest().number == s.number {
			// Close the deleted file, so that later commits are not written to it.
			j.closeFile()
		}
	})
	if listed {
		j.report(s, strings.NewReader(""), 0, 0)
	}
}

// ReportLostBefore records damage at the start of the journal. Call it when records before j.First() are still needed.
// The journal is never told to drop needed records, so something else must have deleted their segment files.
func (j *Journal) ReportLostBefore() {
	j.report(Segment{First: j.First(), format: Format}, strings.NewReader(""), 0, 0)
}

// CheckNewest reports damage if the file that is being written has been deleted. The next commit then begins a new
// file.
func (j *Journal) CheckNewest() {
	if segments := j.Segments(); len(segments) > 0 {
		s := segments[len(segments)-1]
		if _, err := j.opts.FS.Stat(j.path(s)); errors.Is(err, fs.ErrNotExist) {
			j.reportMissing(s)
		}
	}
}

// report counts a damaged range, unless the range is already known. It copies the bytes to the "damaged" folder, where
// they stay after the segment is dropped.
func (j *Journal) report(s Segment, file io.ReaderAt, from, to int64) {
	name := fmt.Sprintf("%s@%d", s.name(), from)
	key := damageKey(name)
	j.mu.Lock()
	known := j.damage[key]
	j.damage[key] = true
	j.metDamage = true
	j.mu.Unlock()
	if known {
		return
	}

	d := Damage{Segment: j.path(s), Offset: from, Bytes: max(to-from, 0)}
	if !j.opts.ReadOnly {
		kept := filepath.Join(j.damageDir(), name)
		data := make([]byte, d.Bytes)
		n, _ := file.ReadAt(data, from)
		err := errors.Join(vfs.MkdirAll(j.opts.FS, j.damageDir()), vfs.WriteFile(j.opts.FS, kept, data[:n]))
		if err == nil {
			d.KeptIn = kept
		}
	}
	if j.opts.OnDamage != nil {
		j.opts.OnDamage(d)
	}
}
