package btree

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"os"

	"github.com/relay/relay/internal/base/wire"
)

// manifest returns the path of the file that Save writes beside the pages. It holds
// what Load needs to find and verify the pages:
//
//	CRC-32C  4 bytes, little-endian, of the rest
//	stamp    a uvarint length, then the bytes
//	roots    a uvarint for each tree
//	sums     their number, then a uvarint for each page
//	free     uvarints, to the end
func (f *File) manifest() string { return f.path + ".manifest" }

// Save writes all changed pages to the file, and then a manifest that describes the pages. The manifest is not synced.
// stamp is any bytes that identify the contents: Load restores the trees only if it is given the same stamp.
func (f *File) Save(stamp []byte) error {
	for _, p := range f.cached {
		if err := f.write(p); err != nil {
			return err
		}
	}
	b := wire.Bytes(make([]byte, 4), stamp)
	for _, t := range f.trees {
		b = wire.Uints(b, uint64(t.root))
	}
	b = wire.Uints(b, uint64(len(f.sums)))
	for _, numbers := range [][]uint32{f.sums, f.free} {
		for _, n := range numbers {
			b = wire.Uints(b, uint64(n))
		}
	}
	binary.LittleEndian.PutUint32(b, crc32.Checksum(b[4:], castagnoli))
	return os.WriteFile(f.manifest(), b, 0o600)
}

// Load restores the trees of a new File from what Save wrote. It returns false if nothing valid was saved, or if Save
// was given a different stamp. The caller must use a different stamp whenever the number of trees or the width of their
// rows changes.
func (f *File) Load(stamp []byte) bool {
	b, err := os.ReadFile(f.manifest())
	if err != nil || len(b) < 4 || binary.LittleEndian.Uint32(b) != crc32.Checksum(b[4:], castagnoli) {
		return false
	}
	r := wire.Reader{Rest: b[4:]}
	if !bytes.Equal(r.Bytes(), stamp) || r.Bad {
		return false
	}
	f.file, err = os.OpenFile(f.path, os.O_RDWR, 0)
	if err != nil {
		return false
	}
	for _, t := range f.trees {
		t.root = uint32(r.Uint())
	}
	f.sums = nil
	for n := r.Uint(); n > 0 && !r.Bad; n-- {
		f.sums = append(f.sums, uint32(r.Uint()))
	}
	for r.More() {
		f.free = append(f.free, uint32(r.Uint()))
	}
	return true
}

// Remove closes the file and deletes it. Errors are ignored, because a leftover file
// is overwritten later.
func (f *File) Remove() {
	f.Close()
	_ = os.Remove(f.manifest())
	_ = os.Remove(f.path)
}
