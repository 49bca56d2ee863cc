package btree

import (
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

const smallCache = 8 * pageBytes

// wide returns a tree whose rows are so large that a leaf holds only ten. A few thousand rows then give the tree three
// levels.
func wide(path string) (*File, *Tree) {
	f := New(path, smallCache)
	return f, f.Tree(1, 50)
}

func put(tree *Tree, key, value uint64) {
	row := make([]uint64, tree.width)
	row[0] = key
	row[1] = value
	tree.Put(row...)
}

func contents(tree *Tree) (keys []uint64, values map[uint64]uint64) {
	values = map[uint64]uint64{}
	for row := tree.Seek(0); row != nil; row = tree.Seek(row[0] + 1) {
		keys = append(keys, row[0])
		values[row[0]] = row[1]
	}
	return keys, values
}

func TestTreeActsLikeASortedMap(t *testing.T) {
	path := filepath.Join(t.TempDir(), "index")
	f, tree := wide(path)
	random := rand.New(rand.NewPCG(1, 2))
	want := map[uint64]uint64{}
	for _, putsInTen := range []int{9, 5, 1, 9, 0} {
		for range 8000 {
			key := random.Uint64N(5000)
			if random.IntN(10) < putsInTen {
				want[key] = random.Uint64()
				put(tree, key, want[key])
			} else {
				delete(want, key)
				tree.Delete(key)
			}
		}
		require.Less(t, len(f.cached), 2*f.limit)
		require.NoError(t, f.Save([]byte("stamp")))
		f.Close()

		f, tree = wide(path)
		require.False(t, f.Load([]byte("another")))
		require.True(t, f.Load([]byte("stamp")))
		keys, got := contents(tree)
		require.NoError(t, f.Err())
		require.Equal(t, slices.Sorted(maps.Keys(want)), keys)
		require.Equal(t, want, got)
	}
	for key := range want {
		tree.Delete(key)
	}
	require.Len(t, f.free, len(f.sums)-1, "an empty tree holds no page")
	f.Close()
}

func TestFallingKeysLeavePagesHalfFull(t *testing.T) {
	f := New(filepath.Join(t.TempDir(), "index"), 1<<20)
	tree := f.Tree(1, 0)
	for key := range uint64(pageWords - 1) {
		tree.Put(key)
	}
	for i := range uint64(10000) {
		tree.Put(1<<20 - i)
	}
	require.Less(t, f.Size(), int64(3*8*10000))
}

func TestPagesThatCannotBeWrittenStayInMemory(t *testing.T) {
	obstacle := filepath.Join(t.TempDir(), "dir")
	require.NoError(t, os.WriteFile(obstacle, nil, 0o600))
	f, tree := wide(filepath.Join(obstacle, "index"))
	defer f.Close()
	for key := range uint64(500) {
		put(tree, key, key)
	}
	require.Error(t, f.Spill(0))
	require.NoError(t, f.Spill(1<<20))

	require.NoError(t, os.Remove(obstacle))
	require.NoError(t, f.Spill(0))
	require.Less(t, len(f.cached), 2*f.limit)
	keys, _ := contents(tree)
	require.NoError(t, f.Err())
	require.Len(t, keys, 500)
}
