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

// A link is a name in a directory, and the node with that name. The node is nil if the name does not exist.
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

// A change is the links that one call has set. They reach the disk together or not at all.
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

// resolve returns the link for the last element of a path. The link's node is nil if that element does not exist.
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

// onExisting runs fn as a call of the kind op. The call fails if name does not exist.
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

// OpenFile implements vfs.FS.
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

// Mkdir implements vfs.FS.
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

// Remove implements vfs.FS.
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

// Rename implements vfs.FS.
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

// Stat implements vfs.FS.
func (m *FS) Stat(name string) (found fs.FileInfo, err error) {
	err = m.onExisting(OpStat, name, func(l link) error {
		found = l.node.info(l.name)
		return nil
	})
	return found, err
}

// ReadDir implements vfs.FS.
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

// SameFile implements vfs.FS.
func (*FS) SameFile(a, b fs.FileInfo) bool { return a.Sys() == b.Sys() }

// SyncDir implements vfs.FS. Syncing a rename between two directories also syncs the earlier changes to both
// directories.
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

// Free implements vfs.FS.
func (m *FS) Free(dir string) (free int64, err error) {
	err = m.onExisting(OpFree, dir, func(link) error {
		free = m.free()
		return nil
	})
	return free, err
}

func (m *FS) free() int64 { return max(m.capacity-m.used, 0) }

// Lock implements vfs.FS.
func (m *FS) Lock(name string) (lock io.Closer, err error) {
	err = m.call(OpLock, name, func() error {
		n, err := m.open(name, os.O_CREATE)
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
