package folder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/envelope"
)

// A sweep is a scan that examines every file. It rests for sweepRest times as long as it took, and at least sweepPause.
const (
	sweepRest  = 50
	sweepPause = time.Second
)

// A scanner is the state of the search for new files.
//
// Most scans list only the subfolders whose own version has changed, and examine only new names. So their cost does not
// grow with the files that wait in other subfolders. A sweep finds the rest: a file that has changed or gone.
type scanner struct {
	folders map[string]*subfolder // by name; the folder itself is "."
	pass    uint32                // counts the sweeps
	sweepAt time.Time
}

// A subfolder is what the last listing of a folder found.
type subfolder struct {
	version
	pass    uint32 // the last sweep that found it
	failure error  // why it could not be listed, or nil
}

// Ignored reports whether a folder source passes over a file or a folder with this name.
func Ignored(name string) bool {
	return strings.HasPrefix(name, ".") || strings.HasSuffix(name, ".tmp") || strings.HasSuffix(name, ".part")
}

func (s *session) path(name string) string {
	return filepath.Join(s.opts.Path, filepath.FromSlash(name))
}

// scan looks for new files. It fails only if the folder itself cannot be listed.
func (s *session) scan() error {
	sc := &s.scanner
	if time.Now().Before(sc.sweepAt) {
		for name, known := range sc.folders {
			if info, err := s.statFolder(name); err == nil && versionOf(info) != known.version {
				s.list(name, false)
			}
		}
		return sc.folders["."].failure
	}

	began := time.Now()
	sc.pass++
	s.list(".", true)
	if err := sc.folders["."].failure; err != nil {
		return err
	}
	for name, known := range sc.folders {
		if known.pass != sc.pass {
			delete(sc.folders, name)
		}
	}
	for _, f := range s.files {
		if f.pass != sc.pass {
			s.forget(f)
		}
	}
	sc.sweepAt = time.Now().Add(max(sweepPause, sweepRest*time.Since(began)))
	return nil
}

// statFolder describes a folder. Only the source's own folder may be a symbolic link.
func (s *session) statFolder(name string) (fs.FileInfo, error) {
	if name == "." {
		return s.opts.FS.Stat(s.opts.Path)
	}
	info, err := s.opts.FS.Lstat(s.path(name))
	if err == nil && !info.IsDir() {
		return nil, errors.New("it is no longer a folder")
	}
	return info, err
}

// list examines the new entries of a folder, or all of them if sweep is set.
func (s *session) list(folder string, sweep bool) {
	listed := &subfolder{pass: s.scanner.pass}
	s.scanner.folders[folder] = listed
	info, err := s.statFolder(folder)
	if err != nil {
		listed.failure = err
		return
	}
	listed.version = versionOf(info)

	var entries []fs.DirEntry
	entries, listed.failure = s.opts.FS.ReadDir(s.path(folder))
	for _, entry := range entries {
		name := path.Join(folder, entry.Name())
		switch {
		case strings.HasPrefix(entry.Name(), asidePrefix):
			_ = s.putBack(name) // A crash has left it there. If this fails, the next sweep tries again.
		case Ignored(entry.Name()):
		case entry.IsDir():
			if sweep || s.scanner.folders[name] == nil {
				s.list(name, sweep)
			}
		case sweep || s.files[name] == nil:
			s.examine(name)
		}
	}
}

// examine compares a file with what is known of it. A new or changed file begins its quiet time.
func (s *session) examine(name string) {
	info, err := s.opts.FS.Lstat(s.path(name))
	old := s.files[name]
	if old != nil && err == nil && old.version == versionOf(info) {
		old.pass = s.scanner.pass
		return
	}
	if old != nil {
		s.forget(old)
	}
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.IsDir() {
		return
	}

	f := &file{name: name, pass: s.scanner.pass}
	s.files[name] = f
	if err == nil {
		f.version = versionOf(info)
		err = checkSendable(name, info)
	}
	switch {
	case err != nil:
		s.set(f, stuck, err.Error())
	case old != nil:
		s.setUntil(f, quieting, s.opts.QuietFor, "it is still changing")
	default:
		s.setUntil(f, quieting, s.opts.QuietFor, "")
	}
}

// checkSendable returns why a file can never be sent as it is, or nil.
func checkSendable(name string, info fs.FileInfo) error {
	switch kind := info.Mode().Type(); {
	case kind&fs.ModeSymlink != 0:
		return errors.New("it is a link, which relay does not follow; put the file itself here")
	case kind != 0:
		return errors.New("it is a pipe, a socket or a device, and not a regular file")
	}
	err := envelope.CheckFileName(name)
	if err == nil {
		err = envelope.CheckHeaders((&envelope.Part{File: name}).Headers())
	}
	if err != nil {
		return fmt.Errorf("its name cannot be carried, so rename it: %w", err)
	}
	return nil
}

// endWaits moves on each file whose time has come, the oldest file first.
func (s *session) endWaits(ctx context.Context) {
	var due []*file
	now := time.Now()
	for f := range s.timed {
		if !now.Before(f.due) {
			due = append(due, f)
		}
	}
	slices.SortFunc(due, oldestFirst)

	for _, f := range due {
		s.examine(f.name)
		switch f.stage {
		case quieting, pausing:
			s.goOn(f)
		case retrying:
			s.endTry(f)
			f.try.number++
			s.goOn(f)
		case leaving:
			s.letGo(ctx, f)
		}
	}
}

func oldestFirst(a, b *file) int {
	return cmp.Or(cmp.Compare(a.modified, b.modified), strings.Compare(a.name, b.name))
}
