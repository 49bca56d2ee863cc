package memfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/relay/relay/internal/base/vfs"
)

// A file is an open file in memory, and implements vfs.File. FS.mu guards its fields.
type file struct {
	fs     *FS
	node   *node
	name   string
	flag   int
	offset int
	locked bool
	closed bool
}

// usable returns an error if the file is closed, or if it was opened in one of the given modes, such as os.O_RDONLY.
func (f *file) usable(unless ...int) error {
	if f.closed {
		return fs.ErrClosed
	}
	if slices.Contains(unless, f.flag&(os.O_WRONLY|os.O_RDWR)) {
		return syscall.EBADF
	}
	return nil
}

func (f *file) ReadAt(b []byte, at int64) (n int, err error) {
	err = f.fs.call(OpRead, f.name, func() error {
		if at < 0 {
			return fs.ErrInvalid
		}
		err := f.usable(os.O_WRONLY)
		if err == nil && at < int64(len(f.node.data)) {
			n = copy(b, f.node.data[at:])
		}
		return err
	})
	if err == nil && n < len(b) {
		err = io.EOF
	}
	return n, err
}

func (f *file) Write(b []byte) (int, error) { return f.write(b, &f.offset) }

func (f *file) WriteAt(b []byte, at int64) (int, error) {
	if at < 0 || f.flag&os.O_APPEND != 0 {
		return 0, &fs.PathError{Op: string(OpWrite), Path: f.name, Err: fs.ErrInvalid}
	}
	return f.write(b, new(int(at)))
}

func (f *file) write(b []byte, offset *int) (n int, err error) {
	err = f.fs.faultyCall(OpWrite, f.name, func(fault error) error {
		if err := f.usable(os.O_RDONLY); err != nil {
			return err
		}
		if errors.Is(fault, ErrShortWrite) {
			b = b[:len(b)/2]
		} else if fault != nil {
			return fault
		}
		size := len(f.node.data)
		if f.flag&os.O_APPEND != 0 {
			*offset = size
		}
		if room := max(f.fs.free()+int64(size-*offset), 0); int64(len(b)) > room {
			b = b[:room]
			fault = ErrNoSpace
		}
		n = len(b)
		if n > 0 {
			f.node.write(b, *offset)
		}
		*offset += n
		f.fs.used += int64(len(f.node.data) - size)
		return fault
	})
	return n, err
}

func (f *file) Sync() error {
	return f.fs.faultyCall(OpSync, f.name, func(fault error) error {
		if err := f.usable(); err != nil {
			return err
		}
		if fault != nil {
			f.node.dirty = nil
		} else {
			f.node.sync()
		}
		return fault
	})
}

// SetLocked does nothing, because no other process can use a filesystem in memory.
func (f *file) SetLocked(bool) {}

// Uncache does nothing, because an FS has no cache.
func (f *file) Uncache() {}

func (f *file) Truncate(size int64) error {
	return f.fs.call(OpTruncate, f.name, func() error {
		growth := size - int64(len(f.node.data))
		switch err := f.usable(os.O_RDONLY); {
		case err != nil:
			return err
		case size < 0:
			return fs.ErrInvalid
		case growth > f.fs.free():
			return ErrNoSpace
		}
		f.node.truncate(int(size))
		f.fs.used += growth
		return nil
	})
}

func (f *file) Stat() (found fs.FileInfo, err error) {
	err = f.fs.call(OpStat, f.name, func() error {
		found = f.node.info(filepath.Base(f.name))
		return f.usable()
	})
	return found, err
}

// Close closes the file. The file is closed even if a Hook makes the call return an error, as with the system call
// close(2).
func (f *file) Close() error {
	return f.fs.faultyCall(OpClose, f.name, func(fault error) error {
		if err := f.usable(); err != nil {
			return err
		}
		f.closed = true
		if f.locked {
			delete(f.fs.locks, f.node)
		}
		f.fs.release(f.node)
		return fault
	})
}

// ReadFile returns a file's bytes.
func (m *FS) ReadFile(name string) (data []byte, err error) {
	err = m.onExisting(OpRead, name, func(l link) error {
		data = slices.Clone(l.node.data)
		return nil
	})
	return data, err
}

// WriteFile creates or replaces a file, and syncs it. It also creates any missing parent directories.
func (m *FS) WriteFile(name string, data []byte) error {
	if err := vfs.MkdirAll(m, filepath.Dir(name)); err != nil {
		return err
	}
	return vfs.WriteFile(m, name, data)
}
