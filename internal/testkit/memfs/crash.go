package memfs

import (
	"maps"
	"math/rand/v2"
	"slices"
)

const sectorBytes = 512

// Keep says which of the unsynced changes survive a simulated power cut.
type Keep int64

// KeepNone makes the disk keep none of the unsynced changes at a power cut. KeepAll makes it keep all of them.
const (
	KeepNone Keep = -1
	KeepAll  Keep = -2
)

// KeepSome returns a rule for a power cut under which a random subset of the unsynced changes survives, regardless of
// their order. Each disk sector, file size and directory change is decided separately. The same seed and the same
// filesystem calls give the same result.
func KeepSome(seed uint64) Keep { return Keep(seed << 1 >> 1) }

// Crash cuts the power, so that every later call on m and its files fails. It returns the filesystem that the next
// boot sees. Call Crash again to get another possible outcome of the same power cut.
func (m *FS) Crash(keep Keep) *FS {
	next := m.Kill()
	dice := dice{keep, rand.New(rand.NewPCG(uint64(keep), 0))}
	for _, c := range next.unsynced {
		if dice.keeps() {
			c.persist()
		}
	}
	next.unsynced = nil
	next.walk(func(n *node) {
		if n.isDir() {
			n.entries = maps.Clone(n.diskEntries)
		} else {
			n.crash(dice)
		}
	})
	return next
}

// Kill simulates killing the process, with no power cut. Every later call on m fails, and all locks are freed. Kill
// returns the filesystem for the next process, which sees every change that was made. Unsynced changes are still
// unsynced there.
func (m *FS) Kill() *FS {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ended = true
	return m.copy()
}

// Clone returns a backup: a synced copy of everything that a process can see now. It does not change m.
func (m *FS) Clone() *FS {
	m.mu.Lock()
	backup := m.copy()
	m.mu.Unlock()
	backup.unsynced = nil
	backup.walk(func(n *node) {
		n.diskEntries = maps.Clone(n.entries)
		n.disk = n.data // safe, because every file of a copy is marked as shared
		n.dirty = nil
		n.shortest = len(n.data)
	})
	return backup
}

func (m *FS) copy() *FS {
	next := New()
	copies := copier{}
	next.root = copies.of(m.root)
	next.capacity = m.capacity
	for _, c := range m.unsynced {
		var links change
		for _, l := range c {
			links = append(links, link{copies.of(l.dir), l.name, copies.of(l.node)})
		}
		next.unsynced = append(next.unsynced, links)
	}
	next.walk(func(*node) {})
	return next
}

// walk calls fn for each file and directory that is reachable from the root, parents first and in a fixed order. fn may
// change its argument. walk also recomputes the reference counts and the used space. No file may be open during the
// call.
func (m *FS) walk(fn func(*node)) {
	m.used = 0
	seen := map[*node]bool{}
	for queue := []*node{m.root}; len(queue) > 0; queue = queue[1:] {
		n := queue[0]
		n.refs++
		// A file can be reached twice, under two names, if a crash kept one rename of the file but lost an earlier
		// rename.
		if seen[n] {
			continue
		}
		fn(n)
		seen[n] = true
		n.refs = 1
		m.used += int64(len(n.data))
		for _, name := range slices.Sorted(maps.Keys(n.entries)) {
			queue = append(queue, n.entries[name])
		}
	}
}

// A copier copies files and directories. It maps each original to its copy, so that nothing is copied twice.
type copier map[*node]*node

func (c copier) of(n *node) *node {
	if n == nil || c[n] != nil {
		return c[n]
	}
	// Most files never change again, so their bytes are copied only when they do.
	n.shared = true
	twin := &node{
		modified: n.modified,
		data:     n.data,
		disk:     n.disk,
		shared:   true,
		dirty:    slices.Clone(n.dirty),
		shortest: n.shortest,
	}
	c[n] = twin
	twin.entries = c.all(n.entries)
	twin.diskEntries = c.all(n.diskEntries)
	return twin
}

func (c copier) all(entries map[string]*node) map[string]*node {
	twins := maps.Clone(entries)
	for name, n := range entries {
		twins[name] = c.of(n)
	}
	return twins
}

// crash replaces a file's contents with what the disk held when the power was cut.
func (n *node) crash(d dice) {
	if n.isSynced() {
		return
	}
	n.unshare()
	if n.shortest < len(n.disk) && d.keeps() {
		n.disk = n.disk[:n.shortest]
	}
	if len(n.data) > len(n.disk) {
		n.disk = resized(n.disk, d.size(len(n.disk), len(n.data)))
	}
	kept := map[int]bool{}
	for _, s := range n.dirty {
		at := s.from
		end := min(s.to, len(n.disk))
		for at < end {
			sector := at / sectorBytes
			if _, decided := kept[sector]; !decided {
				kept[sector] = d.keeps()
			}
			next := min((sector+1)*sectorBytes, end)
			if kept[sector] {
				copy(n.disk[at:], n.data[at:next])
			}
			at = next
		}
	}
	n.data = slices.Clone(n.disk)
	n.dirty = nil
	n.shortest = len(n.disk)
}

// dice decide whether each unsynced change survives a simulated power cut.
type dice struct {
	keep Keep
	rand *rand.Rand
}

func (d dice) keeps() bool { return d.keep == KeepAll || (d.keep != KeepNone && d.rand.IntN(3) > 0) }

func (d dice) size(synced, written int) int {
	if d.keeps() {
		return written
	}
	if d.keeps() { // decide again, so that the file may also keep only part of its unsynced growth
		return synced + d.rand.IntN(written-synced)
	}
	return synced
}
