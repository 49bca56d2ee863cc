package memfs

import (
	"bytes"
	"io/fs"
	"slices"
	"time"
)

// A node is a file or a directory.
type node struct {
	modified time.Time
	refs     int // counts the file's name and each open handle; at zero, the file's space is freed

	// entries is a directory's content as a process sees it, and diskEntries is the content that would survive a power
	// cut. Both are nil for a regular file.
	entries, diskEntries map[string]*node

	data, disk []byte
	shared     bool   // set if a copy of the file may use the same memory for data or disk
	dirty      []span // the parts of the file that were written since the last sync
	shortest   int    // the smallest size that the file has had since the last sync
}

type span struct{ from, to int }

func newDir() *node {
	return &node{modified: time.Now(), refs: 1, entries: map[string]*node{}, diskEntries: map[string]*node{}}
}

func (n *node) isDir() bool { return n.entries != nil }

func (n *node) memory() int64 {
	total := int64(cap(n.data) + cap(n.disk))
	for _, entry := range n.entries {
		total += entry.memory()
	}
	return total
}

// unshare gives the file memory of its own. Call it before any change to the file's bytes.
func (n *node) unshare() {
	if n.shared {
		n.data = slices.Clone(n.data)
		n.disk = slices.Clone(n.disk)
		n.shared = false
	}
}

func (n *node) write(b []byte, at int) {
	n.unshare()
	n.data = resized(n.data, max(len(n.data), at+len(b)))
	copy(n.data[at:], b)
	if last := len(n.dirty) - 1; last >= 0 && n.dirty[last].to == at {
		n.dirty[last].to += len(b)
	} else {
		n.dirty = append(n.dirty, span{at, at + len(b)})
	}
	n.modified = time.Now()
}

func (n *node) truncate(size int) {
	n.unshare()
	n.data = resized(n.data, size)
	n.shortest = min(n.shortest, size)
	n.modified = time.Now()
	for i, s := range n.dirty {
		n.dirty[i] = span{min(s.from, size), min(s.to, size)}
	}
}

// isSynced reports whether the disk holds exactly the bytes that a process sees.
func (n *node) isSynced() bool {
	return len(n.dirty) == 0 && n.shortest == len(n.data) && bytes.Equal(n.data, n.disk)
}

func (n *node) sync() {
	n.unshare()
	n.disk = resized(n.disk[:n.shortest], len(n.data))
	for _, s := range n.dirty {
		copy(n.disk[s.from:], n.data[s.from:s.to])
	}
	n.dirty = nil
	n.shortest = len(n.data)
}

// resized returns b with the given length. It cuts b, or pads b with zeros. It doubles the capacity itself,
// because append grows in smaller steps, and each allocation is slow under the race detector.
func resized(b []byte, size int) []byte {
	if size <= len(b) {
		return b[:size]
	}
	if size > cap(b) {
		grown := make([]byte, size, max(size, 2*len(b)))
		copy(grown, b)
		return grown
	}
	clear(b[len(b):size])
	return b[:size]
}

// info describes a file or a directory in memory. It implements fs.FileInfo.
type info struct {
	node     *node
	name     string
	size     int64
	modified time.Time
}

func (n *node) info(name string) info { return info{n, name, int64(len(n.data)), n.modified} }

func (i info) Name() string       { return i.name }
func (i info) Size() int64        { return i.size }
func (i info) ModTime() time.Time { return i.modified }
func (i info) IsDir() bool        { return i.node.isDir() }
func (i info) Sys() any           { return i.node }

func (i info) Mode() fs.FileMode {
	if i.IsDir() {
		return fs.ModeDir | 0o700
	}
	return 0o600
}
