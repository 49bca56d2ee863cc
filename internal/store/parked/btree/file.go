// Package btree keeps sorted rows of numbers in a scratch file, behind a cache of fixed size.
//
// It is meant for an index that can be rebuilt. Nothing is synced and there are no
// transactions, so a random write costs one page. The file is not memory-mapped.
// Memory use is the cache, plus a four-byte checksum for each page, which is verified
// whenever the page is read.
//
// Invariants:
//   - A page that does not read back as written is never used. The file then stays damaged,
//     and its answers mean nothing: check Err before acting on them.
//   - A page that cannot be written stays in memory, so a full disk loses nothing. Call Spill
//     between batches to keep that memory bounded.
//
// A File and its trees are for one goroutine at a time.
package btree

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"unsafe"
)

const (
	pageWords = 512
	pageBytes = 8 * pageWords
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A page stores one node of a B-tree. Its first 64-bit word has the number of rows, and the sorted rows follow.
type page struct {
	words *[pageWords]uint64
	id    uint32
	dirty bool
	used  bool // true if the page was used since it was last considered for eviction
}

func (p *page) bytes() []byte { return (*[pageBytes]byte)(unsafe.Pointer(p.words))[:] }

// A File holds trees. It is created on disk only when the trees outgrow the cache, or
// are saved.
type File struct {
	path  string
	file  *os.File
	trees []*Tree
	sums  []uint32 // the checksum of each page, by page id; ids start at 1
	free  []uint32
	err   error

	limit  int
	cached map[uint32]*page
	queue  []*page // the cached pages, in the order in which they are considered for eviction
	stuck  []*page // cached pages that could not be written, and so are not in queue
	spare  []*page
}

// New returns an empty file with a cache of cacheBytes.
func New(path string, cacheBytes int) *File {
	return &File{path: path, sums: []uint32{0}, limit: cacheBytes / pageBytes, cached: map[uint32]*page{}}
}

// Err returns the first error that occurred when a page was read from the disk, such as a wrong checksum, or nil.
func (f *File) Err() error { return f.err }

// Size returns the bytes of all pages, free ones included.
func (f *File) Size() int64 { return int64(len(f.sums)-1) * pageBytes }

// Spill tries again to write the pages that could not be written earlier. It returns
// an error only if the pages that remain take more than tolerated bytes.
func (f *File) Spill(tolerated int) error {
	for len(f.stuck) > 0 {
		if err := f.evict(f.stuck[0]); err != nil {
			if len(f.stuck)*pageBytes <= tolerated {
				return nil
			}
			return err
		}
		f.stuck = f.stuck[1:]
	}
	return nil
}

// Close closes the file without saving it.
func (f *File) Close() {
	if f.file != nil {
		// Ignore the error of Close. If a write was lost, the page's checksum shows that at the next read.
		_ = f.file.Close()
	}
}

// page returns the page with an id. The result is valid until the next call to trim, which may evict the page from the
// cache. If the page is damaged, the result is an empty leaf, and Err returns an error from then on.
func (f *File) page(id uint32) *page {
	if p := f.cached[id]; p != nil {
		p.used = true
		return p
	}
	p := f.admit(id)
	_, err := f.file.ReadAt(p.bytes(), offset(id))
	if err == nil && crc32.Checksum(p.bytes(), castagnoli) != f.sums[id] {
		err = errors.New("wrong checksum")
	}
	if err != nil {
		p.words[0] = 0
		if f.err == nil {
			f.err = fmt.Errorf("page %d of %s: %w", id, f.path, err)
		}
	}
	return p
}

func offset(id uint32) int64 { return int64(id-1) * pageBytes }

// allocate returns a new page with no rows written yet. head becomes the page's first word, which has the number of
// rows and says whether the page is a branch.
func (f *File) allocate(head uint64) *page {
	id := uint32(len(f.sums))
	if n := len(f.free); n > 0 {
		id = f.free[n-1]
		f.free = f.free[:n-1]
	} else {
		f.sums = append(f.sums, 0)
	}
	p := f.cached[id]
	if p == nil {
		p = f.admit(id)
	}
	p.words[0] = head
	p.dirty = true
	return p
}

func (f *File) freePage(p *page) {
	p.dirty = false
	f.free = append(f.free, p.id)
}

func (f *File) admit(id uint32) *page {
	var p *page
	if n := len(f.spare); n > 0 {
		p = f.spare[n-1]
		f.spare = f.spare[:n-1]
	} else {
		p = &page{words: new([pageWords]uint64)}
	}
	f.cached[id] = p
	f.queue = append(f.queue, p)
	p.id = id
	return p
}

// trim evicts pages until the cache is within its limit. A page that was used since it
// was last considered goes to the back of the queue instead.
func (f *File) trim() {
	for len(f.queue) > f.limit {
		p := f.queue[0]
		f.queue = f.queue[1:]
		if p.used {
			f.queue = append(f.queue, p)
			p.used = false
		} else if f.evict(p) != nil {
			f.stuck = append(f.stuck, p)
		}
	}
}

func (f *File) evict(p *page) error {
	if err := f.write(p); err != nil {
		return err
	}
	delete(f.cached, p.id)
	const enough = 16 // the most evicted pages to keep for reuse: enough for a path from the root to a leaf
	if len(f.spare) < enough {
		f.spare = append(f.spare, p)
	}
	return nil
}

func (f *File) write(p *page) (err error) {
	if !p.dirty {
		return nil
	}
	if f.file == nil {
		err = os.MkdirAll(filepath.Dir(f.path), 0o700)
		if err != nil {
			return err
		}
		f.file, err = os.OpenFile(f.path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
	}
	_, err = f.file.WriteAt(p.bytes(), offset(p.id))
	if err == nil {
		f.sums[p.id] = crc32.Checksum(p.bytes(), castagnoli)
		p.dirty = false
	}
	return err
}
