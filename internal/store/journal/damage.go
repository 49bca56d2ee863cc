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

// Damage is a range of a segment that was synced and no longer reads.
type Damage struct {
	Segment       string
	Offset, Bytes int64
	KeptIn        string // the file with a copy of the bytes; empty if none could be written
}

// Damaged returns how many damaged ranges have been found. Deleting their copies resets it at
// the next start.
func (j *Journal) Damaged() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.damage)
}

// RecoveredPastDamage reports whether Open met damage, which may have taken changes to notes.
func (j *Journal) RecoveredPastDamage() bool { return j.foundAtOpen }

func (j *Journal) damageDir() string { return filepath.Join(j.opts.Dir, "damaged") }

// damageKey returns the name of a damaged range's copy without its segment's format, which an upgrade
// changes. For example, "7-0-1f.j2@512" gives "7-0-1f@512".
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

// setAside reports the bytes between two frames, if there are any.
func (j *Journal) setAside(s Segment, file io.ReaderAt, from, to int64) {
	if from < to {
		j.report(s, file, from, to)
	}
}

// missing reports a segment whose file is gone, unless it was dropped or merged into another.
func (j *Journal) missing(s Segment) {
	var listed bool
	j.queue.Alone(func() { // waits out a Drop that has unlinked it, and not yet said so
		listed = j.index(s) >= 0
		if listed && j.newest().number == s.number {
			j.closeFile() // or commits would go on into a file without a name
		}
	})
	if listed {
		j.report(s, strings.NewReader(""), 0, 0)
	}
}

// ReportLostBefore counts as damage that segments which were still needed are gone from the front.
func (j *Journal) ReportLostBefore() {
	j.report(Segment{First: j.First(), format: Format}, strings.NewReader(""), 0, 0)
}

// CheckNewest finds out if the file that is being written has been deleted.
func (j *Journal) CheckNewest() {
	if segments := j.Segments(); len(segments) > 0 {
		s := segments[len(segments)-1]
		if _, err := j.opts.FS.Stat(j.path(s)); errors.Is(err, fs.ErrNotExist) {
			j.missing(s)
		}
	}
}

// report counts a damaged range once, and copies it to where it outlives its segment.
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
		if errors.Join(vfs.MkdirAll(j.opts.FS, j.damageDir()), vfs.WriteFile(j.opts.FS, kept, data[:n])) == nil {
			d.KeptIn = kept
		}
	}
	if j.opts.OnDamage != nil {
		j.opts.OnDamage(d)
	}
}
