// Package vfs is the seam between relay and the disk, where tests fail calls and cut the power.
//
// A file's bytes survive a power cut only after its Sync, and its name only after a SyncDir.
package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// ErrLocked is the error of Lock when another process holds the lock.
var ErrLocked = errors.New("locked by another process")

// FS is a filesystem. Methods that package os also has behave as they do there. What it creates
// is private to its owner.
type FS interface {
	OpenFile(name string, flag int) (File, error)
	Mkdir(name string) error
	Remove(name string) error
	// Rename may replace a file that is open, whose readers keep the old bytes, if both names are in one directory.
	Rename(from, to string) error
	Stat(name string) (fs.FileInfo, error)
	// ReadDir gives true names. On NTFS its sizes and times may be old: ask Stat, or the open file.
	ReadDir(name string) ([]fs.DirEntry, error)
	SameFile(a, b fs.FileInfo) bool
	SyncDir(name string) error
	// Free returns the bytes that can still be written on dir's volume.
	Free(dir string) (int64, error)
	// Lock takes a lock that ends with the process, or fails at once. A directory's name ends in "/".
	Lock(name string) (io.Closer, error)
}

// File is an open file.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.WriteCloser
	Sync() error
	Truncate(size int64) error
	Stat() (fs.FileInfo, error)
	// Hold waits until nobody else holds the file, where the system has advisory locks, and holds it
	// until it is called with false or the file is closed.
	Hold(held bool)
}

// MkdirAll makes dir and any missing parents, so that they survive a power cut.
func MkdirAll(fsys FS, dir string) error {
	dir = filepath.Clean(dir)
	parent := filepath.Dir(dir)
	if _, err := fsys.Stat(dir); err == nil {
		err = fsys.SyncDir(parent) // in case its maker crashed first
		for _, notOurs := range []error{fs.ErrPermission, errors.ErrUnsupported, syscall.EROFS, syscall.EINVAL} {
			if errors.Is(err, notOurs) {
				return nil
			}
		}
		return err
	}
	if parent != dir {
		if err := MkdirAll(fsys, parent); err != nil {
			return err
		}
	}
	if err := fsys.Mkdir(dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return fsys.SyncDir(parent)
}

// TempSuffix ends the name of a file that WriteFile has not finished.
const TempSuffix = ".tmp"

// WriteFile puts data under name so that a power cut leaves either all of it or the old file.
func WriteFile(fsys FS, name string, data []byte) error {
	temp := name + TempSuffix
	f, err := fsys.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err == nil {
		err = f.Sync()
	}
	err = errors.Join(err, f.Close())
	if err == nil {
		err = fsys.Rename(temp, name)
	}
	if err != nil {
		_ = fsys.Remove(temp)
		return err
	}
	return fsys.SyncDir(filepath.Dir(name))
}

// Salvage cuts a file at end, and rewrites it from start.
func Salvage(fsys FS, name string, start, end int64) error {
	return rewrite(fsys, name, start, end, true)
}

// Rewrite makes a part of a file survive a power cut, whatever became of its writer. It writes the
// bytes again, in place, because those whose fsync failed still read back, and yet no later fsync
// stores them.
func Rewrite(fsys FS, name string, start, end int64) error {
	return rewrite(fsys, name, start, end, false)
}

func rewrite(fsys FS, name string, start, end int64, cut bool) (err error) {
	f, err := fsys.OpenFile(name, os.O_RDWR)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	info, err := f.Stat()
	if err == nil && cut && info.Size() > end {
		err = f.Truncate(end)
	}
	if err != nil {
		return err
	}
	if _, err := io.Copy(io.NewOffsetWriter(f, start), io.NewSectionReader(f, start, end-start)); err != nil {
		return err
	}
	return f.Sync()
}
