// Package vfs is the interface between relay and the disk. Tests replace it to make
// calls fail, and to simulate power cuts.
//
// A file's bytes survive a power cut only after its Sync, and its name only after a SyncDir.
package vfs

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// ErrLocked is the error of Lock when another process holds the lock.
var ErrLocked = errors.New("locked by another process")

// FS is a filesystem. A method with the same name as a function of package os behaves like that function. New files and
// directories can be read only by their owner.
type FS interface {
	OpenFile(name string, flag int) (File, error)
	Mkdir(name string) error
	Remove(name string) error
	// Rename moves a file. If both names are in one directory, it can replace a file that is open. Readers that have
	// the replaced file open still see its old bytes.
	Rename(from, to string) error
	Stat(name string) (fs.FileInfo, error)
	Lstat(name string) (fs.FileInfo, error)
	Chmod(name string, mode fs.FileMode) error
	// ReadDir lists a directory. The names are up to date, but on NTFS the sizes and times may not be. For a current
	// size or time, call Stat on the FS or on the open file.
	ReadDir(name string) ([]fs.DirEntry, error)
	SameFile(a, b fs.FileInfo) bool
	SyncDir(name string) error
	// Free returns the bytes that can still be written on dir's volume.
	Free(dir string) (int64, error)
	// Lock takes an exclusive lock, or fails at once with ErrLocked. The lock ends
	// when it is closed or the process ends. To lock a directory, end its name with
	// "/".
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
	// SetLocked(true) takes the file's advisory lock, and waits if another process has the lock. SetLocked(false), or
	// closing the file, releases the lock. SetLocked does nothing on a system without advisory locks.
	SetLocked(held bool)
	// Uncache tells the system that the file's synced bytes will not be read soon, so it can reuse their memory.
	Uncache()
}

// MkdirAll makes dir and any missing parents, so that they survive a power cut.
func MkdirAll(fsys FS, dir string) error {
	dir = filepath.Clean(dir)
	parent := filepath.Dir(dir)
	if _, err := fsys.Stat(dir); err == nil {
		// The directory exists, but the process that made it may have crashed before it synced the name. So sync it
		// now.
		err = fsys.SyncDir(parent)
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

// maxReadBytes is the size of the largest file that ReadFile reads.
const maxReadBytes = 64 << 20

// ReadFile returns the content of a file of up to 64 MiB.
func ReadFile(fsys FS, name string) ([]byte, error) { return ReadFileInto(nil, fsys, name) }

// ReadFileInto is like ReadFile, but reuses the memory of buffer.
func ReadFileInto(buffer []byte, fsys FS, name string) ([]byte, error) {
	f, err := fsys.OpenFile(name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data := bytes.NewBuffer(buffer[:0])
	_, err = data.ReadFrom(io.NewSectionReader(f, 0, maxReadBytes+1))
	if err == nil && data.Len() > maxReadBytes {
		err = &fs.PathError{Op: "read", Path: name, Err: errors.New("larger than 64 MiB")}
	}
	if err != nil {
		return nil, err
	}
	return data.Bytes(), nil
}

// TempSuffix is added to a file's name to form the name of the temporary file that WriteFile writes first.
const TempSuffix = ".tmp"

// WriteFile creates or replaces a file atomically. After a power cut, the file has either all of data, or its previous
// state.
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

// Salvage truncates a file at the offset end. It then writes the bytes from start to end again and syncs them, so that
// they survive a power cut. [Rewrite] explains why a sync alone is not enough.
func Salvage(fsys FS, name string, start, end int64) error {
	return rewrite(fsys, name, start, end, true)
}

// Rewrite makes a range of a file survive a power cut, even if its writer failed or
// crashed. It writes the bytes again in place, and syncs them. A sync alone is not
// enough: after a failed fsync the bytes can still be read, but no later fsync stores
// them.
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
