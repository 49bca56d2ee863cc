package vfs

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/windows"
)

// openFile opens a file so that it can be renamed or removed while it is open. Windows allows that only with the flag
// FILE_SHARE_DELETE. An os.Root sets this flag, and os.OpenFile does not.
func openFile(name string, flag int) (*os.File, error) {
	if target, err := filepath.EvalSymlinks(name); err == nil {
		name = target // resolve symlinks here, because an os.Root refuses one that leaves its directory
	}
	dir, err := os.OpenRoot(filepath.Dir(name))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.OpenFile(filepath.Base(name), flag, fileMode)
}

// rename renames a file. Within one directory, it can replace a file that is open. Windows allows that only for a
// rename with "POSIX semantics", which os.Root requests and os.Rename does not. An os.Root cannot reach another
// directory, so a move between directories uses os.Rename.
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

// SyncDir does nothing on Windows. NTFS records changes to file names in its own log, and has no call to sync a
// directory.
func (OS) SyncDir(string) error { return nil }

// Free returns how many bytes can still be written on the volume that holds dir.
func (OS) Free(dir string) (int64, error) {
	name, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return 0, err
	}
	var free uint64
	err = windows.GetDiskFreeSpaceEx(name, &free, nil, nil)
	return int64(free), err
}

// SetLocked does nothing on Windows, because a file lock there would also block programs that only read the file.
func (osFile) SetLocked(bool) {}

// ErrOtherVolume is the error of Rename if the two names are on different volumes.
const ErrOtherVolume = windows.ERROR_NOT_SAME_DEVICE

// NoFollow is the flags that keep OpenFile from following a symbolic link. Windows has none.
const NoFollow = 0

// FolderLock returns the name to give to Lock, to lock a folder that belongs to another program. Windows cannot lock a
// folder, so the name is that of a file in the folder.
func FolderLock(dir string) string { return filepath.Join(dir, ".relay.lock") }

// Changed returns when a file was created, in Unix nanoseconds, which tells a new copy of a file from the old copy. It
// is zero for a file that is not on the real filesystem.
func Changed(info fs.FileInfo) int64 {
	if data, ok := info.Sys().(*syscall.Win32FileAttributeData); ok {
		return data.CreationTime.Nanoseconds()
	}
	return 0
}

// Owner returns zero, because Windows has no user ids.
func Owner(fs.FileInfo) int { return 0 }
