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

// OpenFile implements FS.
func (OS) OpenFile(name string, flag int) (File, error) {
	f, err := openFile(name, flag)
	if err != nil {
		return nil, err
	}
	return osFile{f}, nil
}

// Mkdir implements FS.
func (OS) Mkdir(name string) error { return os.Mkdir(name, 0o700) }

// Remove implements FS.
func (OS) Remove(name string) error { return os.Remove(name) }

// Rename implements FS.
func (OS) Rename(from, to string) error { return rename(from, to) }

// Stat implements FS.
func (OS) Stat(name string) (fs.FileInfo, error) { return os.Stat(name) }

// ReadDir implements FS.
func (OS) ReadDir(name string) ([]fs.DirEntry, error) { return os.ReadDir(name) }

// SameFile implements FS.
func (OS) SameFile(a, b fs.FileInfo) bool { return os.SameFile(a, b) }

// Lock implements FS.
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
