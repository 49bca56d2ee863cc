package memfs

import (
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/relay/relay/internal/base/vfs"
)

// A link is a directory entry: a name in a directory, and the file or directory that has this name. The field node is
// nil if the name does not exist.
type link struct {
	dir  *node
	name string
	node *node
}

func (l link) setIn(entries map[string]*node) {
	if l.node == nil {
		delete(entries, l.name)
	} else {
		entries[l.name] = l.node
	}
}

func (l link) to(n *node) link { return link{l.dir, l.name, n} }

// A change is the directory entries that one call has set or removed, such as the two names in a rename. They reach the
// disk together or not at all.
type change []link

func (c change) persist() {
	for _, l := range c {
		l.setIn(l.dir.diskEntries)
	}
}

func (m *FS) relink(links ...link) {
	for _, l := range links {
		l.setIn(l.dir.entries)
	}
	m.unsynced = append(m.unsynced, links)
}

func (m *FS) release(n *node) {
	n.refs--
	if n.refs == 0 {
		m.used -= int64(len(n.data))
	}
}

// resolve looks up a path, and returns the directory entry for its last element. The entry's field node is nil if that
// element does not exist.
func (m *FS) resolve(name string) (link, error) {
	l := link{node: m.root}
	absolute := path.Clean("/" + filepath.ToSlash(name))
	for part := range strings.FieldsFuncSeq(absolute, func(r rune) bool { return r == '/' }) {
		if l.node == nil {
			return link{}, fs.ErrNotExist
		}
		if !l.node.isDir() {
			return link{}, syscall.ENOTDIR
		}
		l = link{l.node, part, l.node.entries[part]}
	}
	return l, nil
}

// onExisting performs the filesystem operation op on a path that must exist. It passes the path's directory entry to
// fn, or fails with fs.ErrNotExist.
func (m *FS) onExisting(op Op, name string, fn func(link) error) error {
	return m.call(op, name, func() error {
		l, err := m.resolve(name)
		if err != nil {
			return err
		}
		if l.node == nil {
			return fs.ErrNotExist
		}
		return fn(l)
	})
}

// OpenFile opens a file in memory, with the flags of os.OpenFile.
func (m *FS) OpenFile(name string, flag int) (f vfs.File, err error) {
	err = m.call(OpOpen, name, func() error {
		n, err := m.open(name, flag)
		if err == nil {
			n.refs++
			f = &file{fs: m, node: n, name: name, flag: flag}
		}
		return err
	})
	return f, err
}

func (m *FS) open(name string, flag int) (*node, error) {
	l, err := m.resolve(name)
	switch {
	case err != nil:
		return nil, err
	case l.node == nil && flag&os.O_CREATE == 0:
		return nil, fs.ErrNotExist
	case l.node == nil:
		l.node = &node{modified: time.Now(), refs: 1}
		m.relink(l)
	case flag&os.O_EXCL != 0:
		return nil, fs.ErrExist
	case l.node.isDir():
		return nil, syscall.EISDIR
	case flag&os.O_TRUNC != 0:
		m.used -= int64(len(l.node.data))
		l.node.truncate(0)
	}
	return l.node, nil
}

// Mkdir creates a directory, whose parent must exist.
func (m *FS) Mkdir(name string) error {
	return m.call(OpMkdir, name, func() error {
		l, err := m.resolve(name)
		if err != nil {
			return err
		}
		if l.node != nil {
			return fs.ErrExist
		}
		m.relink(l.to(newDir()))
		return nil
	})
}

// Remove deletes a file or an empty directory.
func (m *FS) Remove(name string) error {
	return m.onExisting(OpRemove, name, func(l link) error {
		if len(l.node.entries) > 0 || l.node == m.root {
			return syscall.ENOTEMPTY
		}
		m.relink(l.to(nil))
		m.release(l.node)
		return nil
	})
}

// Rename moves a file or a directory. A file may replace another file.
func (m *FS) Rename(from, to string) error {
	return m.onExisting(OpRename, from, func(old link) error {
		target, err := m.resolve(to)
		switch {
		case err != nil || target.node == old.node:
			return err
		case old.node == m.root:
			return fs.ErrInvalid
		case target.node != nil && (target.node.isDir() || old.node.isDir()):
			return fs.ErrExist
		case target.node != nil:
			m.release(target.node)
		}
		m.relink(old.to(nil), target.to(old.node))
		return nil
	})
}

// Stat returns information about a file or a directory, such as its size.
func (m *FS) Stat(name string) (found fs.FileInfo, err error) {
	err = m.onExisting(OpStat, name, func(l link) error {
		found = l.node.info(l.name)
		return nil
	})
	return found, err
}

// Lstat is the same as Stat, because an FS has no symbolic links.
func (m *FS) Lstat(name string) (fs.FileInfo, error) { return m.Stat(name) }

// Chmod does nothing, because an FS has no permissions.
func (*FS) Chmod(string, fs.FileMode) error { return nil }

// ReadDir lists a directory's entries, sorted by name.
func (m *FS) ReadDir(name string) (found []fs.DirEntry, err error) {
	err = m.onExisting(OpReadDir, name, func(l link) error {
		if !l.node.isDir() {
			return syscall.ENOTDIR
		}
		for _, name := range slices.Sorted(maps.Keys(l.node.entries)) {
			found = append(found, fs.FileInfoToDirEntry(l.node.entries[name].info(name)))
		}
		return nil
	})
	return found, err
}

// SameFile reports whether a and b describe the same file.
func (*FS) SameFile(a, b fs.FileInfo) bool { return a.Sys() == b.Sys() }

// SyncDir makes the changes to a directory's entries survive a Crash. If one of the changes is a rename between two
// directories, SyncDir also syncs the earlier changes to both directories.
func (m *FS) SyncDir(name string) error {
	return m.onExisting(OpSyncDir, name, func(l link) error {
		dirs := map[*node]bool{l.node: true}
		var due []change
		for i, c := range slices.Backward(m.unsynced) {
			first := c[0].dir
			last := c[len(c)-1].dir
			if dirs[first] || dirs[last] {
				dirs[first] = true
				dirs[last] = true
				due = append(due, c)
				m.unsynced = slices.Delete(m.unsynced, i, i+1)
			}
		}
		for _, c := range slices.Backward(due) {
			c.persist()
		}
		return nil
	})
}

// Free returns how many more bytes the filesystem can hold.
func (m *FS) Free(dir string) (free int64, err error) {
	err = m.onExisting(OpFree, dir, func(link) error {
		free = m.free()
		return nil
	})
	return free, err
}

func (m *FS) free() int64 { return max(m.capacity-m.used, 0) }

// Lock takes an exclusive lock on a file, and creates the file if necessary. It fails with vfs.ErrLocked if the file is
// already locked. To lock a directory, end its name with "/".
func (m *FS) Lock(name string) (lock io.Closer, err error) {
	err = m.call(OpLock, name, func() error {
		n, err := m.lockable(name)
		if err != nil {
			return err
		}
		if m.locks[n] {
			return vfs.ErrLocked
		}
		n.refs++
		lock = &file{fs: m, node: n, name: name, locked: true}
		m.locks[n] = true
		return nil
	})
	return lock, err
}

func (m *FS) lockable(name string) (*node, error) {
	if !strings.HasSuffix(name, "/") {
		return m.open(name, os.O_CREATE)
	}
	l, err := m.resolve(name)
	if err == nil && l.node == nil {
		err = fs.ErrNotExist
	}
	return l.node, err
}
