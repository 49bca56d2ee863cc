package memfs

import (
	"io/fs"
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
	dirty      []span // the parts of the file that were written since the last sync
	shortest   int    // the smallest size that the file has had since the last sync
}

type span struct{ from, to int }

func newDir() *node {
	return &node{modified: time.Now(), refs: 1, entries: map[string]*node{}, diskEntries: map[string]*node{}}
}

func (n *node) isDir() bool { return n.entries != nil }

func (n *node) memory() int64 {
	bytes := int64(cap(n.data) + cap(n.disk))
	for _, entry := range n.entries {
		bytes += entry.memory()
	}
	return bytes
}

func (n *node) write(b []byte, at int) {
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
	n.data = resized(n.data, size)
	n.shortest = min(n.shortest, size)
	n.modified = time.Now()
	for i, s := range n.dirty {
		n.dirty[i] = span{min(s.from, size), min(s.to, size)}
	}
}

func (n *node) sync() {
	n.disk = resized(n.disk[:n.shortest], len(n.data))
	for _, s := range n.dirty {
		copy(n.disk[s.from:], n.data[s.from:s.to])
	}
	n.dirty = nil
	n.shortest = len(n.data)
}

// resized returns b with the given length. It cuts b, or pads b with zeros.
func resized(b []byte, size int) []byte {
	if size <= len(b) {
		return b[:size]
	}
	return append(b, make([]byte, size-len(b))...)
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
