//go:build unix

package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func openFile(name string, flag int) (*os.File, error) { return os.OpenFile(name, flag, fileMode) }

func rename(from, to string) error { return os.Rename(from, to) }

// SyncDir implements FS.
func (OS) SyncDir(name string) error {
	dir, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Free implements FS.
func (OS) Free(dir string) (int64, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	return freeBytes(&stat), err
}

// SetLocked implements File.
func (f osFile) SetLocked(held bool) {
	how := unix.LOCK_UN
	if held {
		how = unix.LOCK_EX
	}
	for errors.Is(unix.Flock(int(f.Fd()), how), unix.EINTR) {
		continue
	}
}
