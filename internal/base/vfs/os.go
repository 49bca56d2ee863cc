package vfs

import (
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/gofrs/flock"
)

// OS is the real filesystem. A file that is opened through it can be renamed, replaced
// or removed while it is open, even on Windows.
type OS struct{}

const fileMode = 0o600

type osFile struct{ *os.File }

// OpenFile opens a file, as os.OpenFile does. Only the owner can read or write a new file.
func (OS) OpenFile(name string, flag int) (File, error) {
	f, err := openFile(name, flag)
	if err != nil {
		return nil, err
	}
	return osFile{f}, nil
}

// Mkdir creates a directory that only its owner can use.
func (OS) Mkdir(name string) error { return os.Mkdir(name, 0o700) }

// Remove deletes a file or an empty directory.
func (OS) Remove(name string) error { return os.Remove(name) }

// Rename moves a file, and replaces any file that already has the new name. See FS.Rename.
func (OS) Rename(from, to string) error { return rename(from, to) }

// Stat returns information about a file, such as its size.
func (OS) Stat(name string) (fs.FileInfo, error) { return os.Stat(name) }

// Lstat is like Stat, but describes a symbolic link itself, and not its target.
func (OS) Lstat(name string) (fs.FileInfo, error) { return os.Lstat(name) }

// Chmod sets a file's permissions.
func (OS) Chmod(name string, mode fs.FileMode) error { return os.Chmod(name, mode) }

// ReadDir lists a directory's entries, sorted by name.
func (OS) ReadDir(name string) ([]fs.DirEntry, error) { return os.ReadDir(name) }

// SameFile reports whether a and b describe the same file.
func (OS) SameFile(a, b fs.FileInfo) bool { return os.SameFile(a, b) }

// Lock takes an exclusive lock on a file, or on a directory if name ends with "/". If another process holds the lock,
// Lock fails at once with ErrLocked.
func (OS) Lock(name string) (io.Closer, error) {
	lock := flock.New(name)
	if strings.HasSuffix(name, "/") {
		lock = flock.New(name, flock.SetFlag(os.O_RDONLY))
	}
	locked, err := lock.TryLock()
	if err == nil && !locked {
		err = ErrLocked
	}
	return lock, err
}
