package state

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
)

const buckets = 1 << 12

// A key is 76 bits of the SHA-256 hash of a value's topic and key. Among a million keys, the chance that any two have
// the same hash is below one in a hundred billion.
type key struct {
	bucket uint16
	hash   uint64
}

func keyOf(m *envelope.Envelope) key {
	var buffer [256]byte
	sum := sha256.Sum256(append(wire.Bytes(buffer[:0], m.Topic), m.Key...))
	return key{bucket: binary.LittleEndian.Uint16(sum[8:]) % buckets, hash: binary.LittleEndian.Uint64(sum[:])}
}

// A table maps keys to rows. Each bucket is a sorted slice that grows by an eighth. So the table takes little more than
// its rows do, where a Go map takes up to three times as much. The zero value is empty. It has no lock.
type table[Row any] struct {
	buckets [][]slot[Row]
	count   int
}

type slot[Row any] struct {
	hash uint64
	row  Row
}

func (t *table[Row]) find(k key) (int, bool) {
	if t.buckets == nil {
		return 0, false
	}
	byHash := func(s slot[Row], hash uint64) int { return cmp.Compare(s.hash, hash) }
	return slices.BinarySearchFunc(t.buckets[k.bucket], k.hash, byHash)
}

func (t *table[Row]) get(k key) (row Row, found bool) {
	i, found := t.find(k)
	if found {
		row = t.buckets[k.bucket][i].row
	}
	return row, found
}

func (t *table[Row]) put(k key, row Row) {
	i, found := t.find(k)
	if found {
		t.buckets[k.bucket][i].row = row
		return
	}
	if t.buckets == nil {
		t.buckets = make([][]slot[Row], buckets)
	}
	bucket := t.buckets[k.bucket]
	if n := len(bucket); n == cap(bucket) {
		bucket = append(make([]slot[Row], 0, n+n/8+2), bucket...)
	}
	t.buckets[k.bucket] = slices.Insert(bucket, i, slot[Row]{k.hash, row})
	t.count++
}

func (t *table[Row]) remove(k key) {
	if i, found := t.find(k); found {
		t.buckets[k.bucket] = slices.Delete(t.buckets[k.bucket], i, i+1)
		t.count--
	}
}

// removeIf removes the rows for which pick returns true.
func (t *table[Row]) removeIf(pick func(Row) bool) {
	for i, bucket := range t.buckets {
		t.buckets[i] = slices.DeleteFunc(bucket, func(s slot[Row]) bool { return pick(s.row) })
		t.count -= len(bucket) - len(t.buckets[i])
	}
}

func (t *table[Row]) all() iter.Seq2[key, Row] {
	return func(yield func(key, Row) bool) {
		for i, bucket := range t.buckets {
			for _, s := range bucket {
				if !yield(key{uint16(i), s.hash}, s.row) {
					return
				}
			}
		}
	}
}
