// Package memfs is a filesystem in memory, on which a test can make any call fail, or simulate a power cut.
//
// It keeps two views of every file and directory: what a process sees, and what the disk holds. Only Sync and SyncDir
// write a process's changes to the disk. As on Linux, bytes that a failed Sync should have written stay readable, but
// never reach the disk.
//
// An FS lasts as long as one simulated process. Crash and Kill end the FS, and return the FS of the next process. An FS
// is safe for concurrent use, starts no goroutine, and resolves relative paths from its root.
package memfs

import (
	"errors"
	"io"
	"io/fs"
	"sync"
	"syscall"

	"github.com/relay/relay/internal/base/vfs"
)

// These errors simulate particular disk faults when a Hook returns them. A Hook may also return any other error.
var (
	// ErrIO simulates an I/O error. The failed call has no effect, with one exception: after a failed Sync, the bytes
	// that it should have written never reach the disk.
	ErrIO error = syscall.EIO
	// ErrNoSpace simulates a full disk. From a Hook, it has the same effect as ErrIO. A write that exceeds the
	// filesystem's capacity also returns it.
	ErrNoSpace error = syscall.ENOSPC
	// ErrShortWrite lets a write store half of its bytes before it fails.
	ErrShortWrite = io.ErrShortWrite
	// ErrPowerCut simulates a power cut: this call and every later call on the FS fail. Use Crash or Kill to get the FS
	// for the next simulated process.
	ErrPowerCut = errors.New("the power is cut")
)

// An Op is a kind of filesystem call, such as a write or a sync.
type Op string

// These are the kinds of call that can be made on an FS and its files.
const (
	OpOpen     Op = "open"
	OpMkdir    Op = "mkdir"
	OpRemove   Op = "remove"
	OpRename   Op = "rename"
	OpStat     Op = "stat"
	OpReadDir  Op = "readdir"
	OpSyncDir  Op = "syncdir"
	OpFree     Op = "free"
	OpLock     Op = "lock"
	OpRead     Op = "read"
	OpWrite    Op = "write"
	OpSync     Op = "sync"
	OpTruncate Op = "truncate"
	OpClose    Op = "close"
)

// A Call describes a call on an FS or a file, just before the call is made.
type Call struct {
	N    int // the call's sequence number: 1 for the first call on an FS
	Op   Op
	Path string // for a file, the name under which it was opened; for a rename, the old name
}

// A Hook is called before each filesystem call. If the Hook returns an error, the filesystem call fails. A Hook runs on
// the caller's goroutine with no lock held, so it may block, or use the FS.
type Hook func(Call) error

// FailAt returns a hook that makes the n'th filesystem call fail with err, and lets every other call succeed.
func FailAt(n int, err error) Hook {
	return func(c Call) error {
		if c.N == n {
			return err
		}
		return nil
	}
}

// FS is a filesystem in memory that can simulate disk faults and power cuts. It implements vfs.FS.
type FS struct {
	mu       sync.Mutex
	root     *node
	unsynced []change // the changes to directories that have not been synced yet, oldest first
	locks    map[*node]bool
	used     int64
	capacity int64
	hook     Hook
	calls    int
	ended    bool
}

var _ vfs.FS = (*FS)(nil)

// New returns an empty filesystem with a capacity of 1 TiB.
func New() *FS { return &FS{root: newDir(), locks: map[*node]bool{}, capacity: 1 << 40} }

// SetHook sets the function that is called before each filesystem call, and that may make the call fail. nil removes
// it. The filesystem of the next simulated process has no hook.
func (m *FS) SetHook(hook Hook) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hook = hook
}

// SetCapacity sets how many bytes all files together may hold. The capacity may be less than the bytes in use.
func (m *FS) SetCapacity(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.capacity = bytes
}

// Used returns the bytes in all files that have a name or are open.
func (m *FS) Used() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.used
}

// Memory returns how many bytes of heap the contents of the files use. It leaves out files that have been removed but
// are still open.
func (m *FS) Memory() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.root.memory()
}

// Calls returns how many calls have been made on the filesystem and its files.
func (m *FS) Calls() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.calls
}

// call performs one filesystem operation. It first calls the Hook, and returns the Hook's error if there is one.
// Otherwise it runs fn with m.mu held.
func (m *FS) call(op Op, path string, fn func() error) error {
	return m.faultyCall(op, path, func(fault error) error {
		if fault != nil {
			return fault
		}
		return fn()
	})
}

// faultyCall performs one filesystem operation, even if the test's hook has made it fail, and passes the hook's error
// to fn. It is for calls that have an effect when they fail, such as a short write.
func (m *FS) faultyCall(op Op, path string, fn func(fault error) error) error {
	m.mu.Lock()
	m.calls++
	call := Call{m.calls, op, path}
	hook := m.hook
	ended := m.ended
	m.mu.Unlock()
	var fault error
	if hook != nil && !ended {
		fault = hook(call)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	err := ErrPowerCut
	m.ended = m.ended || errors.Is(fault, ErrPowerCut)
	if !m.ended {
		err = fn(fault)
	}
	if err != nil {
		return &fs.PathError{Op: string(op), Path: path, Err: err}
	}
	return nil
}
