//go:build unix

package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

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
	return int64(stat.Bavail) * int64(stat.Bsize), err //nolint:unconvert // the types differ by platform
}

// Hold implements File.
func (f osFile) Hold(held bool) {
	how := unix.LOCK_UN
	if held {
		how = unix.LOCK_EX
	}
	for errors.Is(unix.Flock(int(f.Fd()), how), unix.EINTR) {
		continue
	}
}
