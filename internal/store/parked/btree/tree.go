package btree

import (
	"slices"
	"sort"
)

// A Tree is a B-tree: a sorted set of rows. Each row has the same number of words (uint64 values). The first few words
// of a row are its key.
//
// The first word of a page is its number of rows, plus branchBit if the page is a branch and not a leaf. A row of a
// branch is a key and the id of a child page. The child holds the keys from that key up to the next row's key. The
// first row's key is treated as lower than every key. A page is freed when it becomes empty; pages are never merged.
type Tree struct {
	file       *File
	key, width int
	root       uint32 // the id of the root page; zero if the tree is empty
	recent     uint32 // the id of the leaf page where the last search ended, or zero
}

const branchBit = 1 << 32

// Tree adds a tree to the file. The parameters say how many uint64 words each row has for its key, and how many for its
// value.
func (f *File) Tree(key, value int) *Tree {
	t := &Tree{file: f, key: key, width: key + value}
	f.trees = append(f.trees, t)
	return t
}

// Seek returns the first row at or after a key, or nil. The row is valid only until the next call on any tree of the
// same File.
func (t *Tree) Seek(key ...uint64) []uint64 {
	t.file.trim()
	if t.root == 0 {
		return nil
	}
	return t.seek(t.node(t.start(key)), key)
}

// start returns the page at which to begin a search for key: the leaf of the last
// search if the key lies within it, or else the root. Consecutive searches are often
// for nearby keys.
func (t *Tree) start(key []uint64) uint32 {
	if p := t.file.cached[t.recent]; p != nil {
		if n := t.view(p); n.count() > 0 && n.compare(0, key) <= 0 && n.compare(n.count()-1, key) >= 0 {
			return t.recent
		}
	}
	return t.root
}

// Put adds a row to the tree. If a row with the same key exists, Put replaces that row.
func (t *Tree) Put(row ...uint64) {
	t.file.trim()
	if t.root == 0 {
		t.root = t.file.allocate(0).id
	}
	left := t.node(t.root)
	if link := t.put(left, row); link != nil {
		root := t.view(t.file.allocate(branchBit))
		root.insert(0, t.link(left))
		root.insert(1, link)
		t.root = root.id
	}
}

// Delete removes the row with a key, if there is one.
func (t *Tree) Delete(key ...uint64) {
	t.file.trim()
	if t.root != 0 && t.remove(t.node(t.root), key) {
		t.root = 0
	}
}

func (t *Tree) seek(n node, key []uint64) []uint64 {
	for i, _ := n.find(key); i < n.count(); i++ {
		if !n.branch() {
			t.recent = n.id
			return n.row(i)
		}
		if row := t.seek(t.child(n, i), key); row != nil {
			return row
		}
	}
	return nil
}

// put adds or replaces a row in the subtree of n. If n had to be split in two, put returns a row that points to the new
// node, for the caller to add to n's parent.
func (t *Tree) put(n node, row []uint64) []uint64 {
	i, found := n.find(row[:t.key])
	switch {
	case n.branch():
		if link := t.put(t.child(n, i), row); link != nil {
			return t.insert(n, i+1, link)
		}
	case !found:
		return t.insert(n, i, row)
	case !slices.Equal(n.row(i), row):
		copy(n.row(i), row)
		n.dirty = true
	}
	return nil
}

// insert puts row at index i of n. If n had to be split in two, insert returns a row that points to the new node, for
// the caller to add to n's parent.
func (t *Tree) insert(n node, i int, row []uint64) []uint64 {
	count := n.count()
	if 1+(count+1)*n.width <= pageWords {
		n.insert(i, row)
		return nil
	}
	keep := count / 2
	if i == count { // keys are being added in rising order, so leave this page nearly full
		keep = count * 7 / 8
	}
	right := t.view(t.file.allocate(n.words[0] - uint64(keep)))
	copy(right.words[1:], n.from(keep))
	n.words[0] -= uint64(count - keep)
	n.dirty = true
	if i <= keep {
		n.insert(i, row)
	} else {
		right.insert(i-keep, row)
	}
	return t.link(right)
}

// remove deletes a key from the subtree of n. It reports whether n became empty, and
// so was freed.
func (t *Tree) remove(n node, key []uint64) bool {
	i, found := n.find(key)
	if n.branch() {
		found = t.remove(t.child(n, i), key)
	}
	if !found {
		return false
	}
	copy(n.from(i), n.from(i+1))
	n.words[0]--
	n.dirty = true
	if n.count() > 0 {
		return false
	}
	t.file.freePage(n.page)
	// Forget the leaf of the last search, because the freed page may be given to another tree.
	t.recent = 0
	return true
}

// link returns the row that n's parent must hold to point to n: n's first key, then n's page id.
func (t *Tree) link(n node) []uint64 { return append(n.row(0)[:t.key:t.key], uint64(n.id)) }

func (t *Tree) child(n node, i int) node { return t.node(uint32(n.row(i)[t.key])) }
func (t *Tree) node(id uint32) node      { return t.view(t.file.page(id)) }

func (t *Tree) view(p *page) node {
	n := node{p, t.width}
	if n.branch() {
		n.width = t.key + 1
	}
	return n
}

// A node is a page together with the width of its rows, so that the page's words can be read as rows.
type node struct {
	*page
	width int
}

func (n node) branch() bool        { return n.words[0]&branchBit != 0 }
func (n node) count() int          { return int(uint32(n.words[0])) }
func (n node) row(i int) []uint64  { return n.words[1+i*n.width:][:n.width] }
func (n node) from(i int) []uint64 { return n.words[1+i*n.width : 1+n.count()*n.width] }

func (n node) compare(i int, key []uint64) int { return slices.Compare(n.row(i)[:len(key)], key) }

// find returns the index of the row of n where a key belongs. In a leaf, that is the first row at or after the key. In
// a branch, it is the row that points to the child that covers the key.
func (n node) find(key []uint64) (i int, found bool) {
	if n.branch() {
		return sort.Search(n.count()-1, func(i int) bool { return n.compare(i+1, key) > 0 }), false
	}
	i = sort.Search(n.count(), func(i int) bool { return n.compare(i, key) >= 0 })
	return i, i < n.count() && n.compare(i, key) == 0
}

func (n node) insert(i int, row []uint64) {
	n.words[0]++
	n.dirty = true
	copy(n.from(i+1), n.from(i))
	copy(n.row(i), row)
}
