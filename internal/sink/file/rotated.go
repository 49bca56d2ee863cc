package file

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

// maxRotated is how many rotated files, newest first, are searched for a mark.
const maxRotated = 8

// adoptRotated looks for the lane's mark in the files that log rotation may have made, and takes that mark if it is
// newer. It repairs only the file that has the lane's newest lines. The other files stay unchanged, since a similar
// name does not prove that relay wrote them.
func (f *Sink) adoptRotated() error {
	paths, err := f.rotated()
	if err != nil {
		return err
	}
	newest := &tail{}
	for _, path := range paths {
		t, err := readTail(f.fs, path, f.mark.Lane)
		if err == nil && t.reached > newest.reached {
			newest = t
		}
		err = ignoreUnreadable(err)
		if err != nil {
			return err
		}
	}
	if newest.reached > f.mark.Position || (newest.cut && newest.reached == f.mark.Position) {
		_, err = f.adopt(newest)
	}
	return ignoreUnreadable(err)
}

// ignoreUnreadable drops the error for a rotated file that is gone, or that relay may not open. Ignoring the file may
// repeat some messages, but returning the error would stop delivery permanently.
func ignoreUnreadable(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

// rotated returns the paths of the files that may be rotated copies, newest first. For /a/out.ndjson, these are the
// other files in /a whose names begin with "out".
func (f *Sink) rotated() ([]string, error) {
	dir := filepath.Dir(f.path)
	name := filepath.Base(f.path)
	stem := cmp.Or(strings.TrimSuffix(name, filepath.Ext(name)), name)
	entries, err := f.fs.ReadDir(dir)
	if err != nil {
		return nil, err
	}

	var files []fs.FileInfo
	for _, entry := range entries {
		if entry.Name() == name || !strings.HasPrefix(entry.Name(), stem) || !entry.Type().IsRegular() {
			continue
		}
		if info, err := entry.Info(); err == nil && info.Size() > 0 {
			files = append(files, info)
		}
	}

	slices.SortStableFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var paths []string
	for _, info := range files[:min(len(files), maxRotated)] {
		paths = append(paths, filepath.Join(dir, info.Name()))
	}
	return paths, nil
}
