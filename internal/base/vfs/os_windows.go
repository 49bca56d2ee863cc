package vfs

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// openFile opens through an os.Root, which asks for FILE_SHARE_DELETE as os.OpenFile does not.
// Without that, nobody can rename or remove the file while it is open.
func openFile(name string, flag int) (*os.File, error) {
	if target, err := filepath.EvalSymlinks(name); err == nil {
		name = target // an os.Root does not follow a link out of its directory
	}
	dir, err := os.OpenRoot(filepath.Dir(name))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.OpenFile(filepath.Base(name), flag, fileMode)
}

// rename uses an os.Root, which asks for POSIX semantics, unlike os.Rename. Only POSIX
// semantics can replace a file that is open. A Root cannot reach another directory, so
// such a move uses os.Rename.
func rename(from, to string) error {
	if filepath.Dir(from) != filepath.Dir(to) {
		return os.Rename(from, to)
	}
	dir, err := os.OpenRoot(filepath.Dir(from))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Rename(filepath.Base(from), filepath.Base(to))
}

// SyncDir implements FS. NTFS logs changes of name, and has no call to sync a directory.
func (OS) SyncDir(string) error { return nil }

// Free implements FS.
func (OS) Free(dir string) (int64, error) {
	name, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return 0, err
	}
	var free uint64
	err = windows.GetDiskFreeSpaceEx(name, &free, nil, nil)
	return int64(free), err
}

// SetLocked implements File. It does nothing, because a lock on Windows would also block
// readers.
func (osFile) SetLocked(bool) {}
