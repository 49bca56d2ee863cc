//go:build unix

package vfs

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func openFile(name string, flag int) (*os.File, error) { return os.OpenFile(name, flag, fileMode) }

func rename(from, to string) error { return os.Rename(from, to) }

// SyncDir writes a directory's entries to disk, so that new, renamed and removed names survive a power cut.
func (OS) SyncDir(name string) error {
	dir, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Free returns how many bytes can still be written on the volume that holds dir.
func (OS) Free(dir string) (int64, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	return freeBytes(&stat), err
}

// SetLocked takes the file's advisory lock (flock) if held is true, and releases the lock if held is false. It waits
// while another process has the lock.
func (f osFile) SetLocked(held bool) {
	how := unix.LOCK_UN
	if held {
		how = unix.LOCK_EX
	}
	for errors.Is(unix.Flock(int(f.Fd()), how), unix.EINTR) {
		continue
	}
}

// ErrOtherVolume is the error of Rename if the two names are on different volumes.
const ErrOtherVolume = unix.EXDEV

// NoFollow is the flags that keep OpenFile from following a symbolic link, and from waiting on a pipe.
const NoFollow = unix.O_NOFOLLOW | unix.O_NONBLOCK

// FolderLock returns the name to give to Lock, to lock a folder that belongs to another program.
func FolderLock(dir string) string { return dir + "/" }

// Owner returns the id of the user who owns a file, or zero if the filesystem does not say.
func Owner(info fs.FileInfo) int {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return int(stat.Uid)
	}
	return 0
}
