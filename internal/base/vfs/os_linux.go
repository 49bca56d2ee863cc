package vfs

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"
)

// Sync writes the file's bytes and size to disk, with fdatasync. It skips the file's timestamps, because storing them
// would cost a second disk write.
func (f osFile) Sync() error {
	err := error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		err = unix.Fdatasync(int(f.Fd()))
	}
	if err != nil {
		return &fs.PathError{Op: "sync", Path: f.Name(), Err: err}
	}
	return nil
}

// Uncache drops the file's synced bytes from the page cache.
func (f osFile) Uncache() { _ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED) }

// freeBytes returns the free space of a volume. Like df, it counts blocks in units of
// Frsize. On Linux, Bsize is only the best size for a transfer, and can be hundreds of
// times larger.
func freeBytes(stat *unix.Statfs_t) int64 {
	return int64(stat.Bavail) * int64(stat.Frsize) //nolint:unconvert // the types differ by platform
}
