package journal

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/memfs"
)

// tagsOf returns the tags (hashes for searches) of a test entry's two records. The first is always 1000, and the second
// is the first byte of the entry's body.
func tagsOf(e *Entry) []byte { return Tag(e.Body[0]).Append(Tag(1000).Append(nil)) }

func openIndexed(t *testing.T, disk *memfs.FS) *Journal {
	j, err := Open(Options{FS: disk, Dir: testDir, SegmentBytes: leastIndexed, Tags: tagsOf})
	require.NoError(t, err)
	return j
}

// fill writes test entries, eight to a segment. Every second entry comes with its tags (hashes for searches), and the
// journal computes the tags of the rest.
func fill(t *testing.T, j *Journal, from, to byte) {
	for n := from; n < to; n++ {
		es := entries(string(bytes.Repeat([]byte{n}, leastIndexed/8)))
		if n%2 == 0 {
			es[0].Tags = tagsOf(&es[0])
		}
		require.NoError(t, j.Append(Commit{Entries: es}))
	}
}

func find(t *testing.T, j *Journal, tag Tag, from, to uint64) (found []byte) {
	for e, err := range j.Find(tag, from, to) {
		require.NoError(t, err)
		found = append(found, e.Body[0])
	}
	return found
}

func TestFindReadsOnlyTheEntriesWithATag(t *testing.T) {
	j := openIndexed(t, memfs.New())
	fill(t, j, 0, 20)
	require.Len(t, j.Segments(), 3)
	for n := range byte(20) {
		assert.Equal(t, []byte{n}, find(t, j, Tag(n), 0, 40))
	}
	assert.Empty(t, find(t, j, 99, 0, 40))
	assert.Equal(t, []byte{6, 7, 8, 9}, find(t, j, 1000, 13, 19))
	assert.Equal(t, []byte{17}, find(t, j, 1000, 34, 36))
}

func TestWhatAnEarlierProcessWroteIsReadUntilItsSegmentEnds(t *testing.T) {
	disk := memfs.New()
	fill(t, openIndexed(t, disk), 0, 11)
	j := openIndexed(t, disk.Crash(memfs.KeepAll))
	assert.Equal(t, []byte{3, 8, 9, 10}, find(t, j, 3, 0, 99))
	fill(t, j, 11, 14)
	assert.Equal(t, []byte{8, 9, 10, 12}, find(t, j, 12, 0, 99))
	fill(t, j, 14, 17)
	for n := range byte(17) {
		assert.Equal(t, []byte{n}, find(t, j, Tag(n), 0, 99))
	}
}

func TestASegmentWithoutASoundIndexIsReadWhole(t *testing.T) {
	first := []byte{0, 1, 2, 3, 4, 5, 6, 7}
	for name, spoil := range map[string]func(*Journal, *memfs.FS){
		"rewritten": func(j *Journal, _ *memfs.FS) {
			require.NoError(t, j.Rewrite([]Part{{j.Segments()[0], func(e *Entry) (*Entry, error) { return e, nil }}}))
		},
		"cut": func(j *Journal, disk *memfs.FS) {
			file, err := disk.OpenFile(j.path(j.Segments()[0]), os.O_WRONLY)
			require.NoError(t, err)
			require.NoError(t, file.Truncate(j.Segments()[0].Size-1))
		},
		"damaged": func(j *Journal, disk *memfs.FS) {
			s := j.Segments()[0]
			file, err := disk.OpenFile(j.path(s), os.O_WRONLY)
			require.NoError(t, err)
			summary := j.summaries[s.number].appendFrame(nil, s)
			// Damage the last tag in the segment's index.
			_, err = file.WriteAt([]byte{99}, s.Size-int64(len(summary))-trailerBytes-2)
			require.NoError(t, err)
		},
	} {
		disk := memfs.New()
		j := openIndexed(t, disk)
		fill(t, j, 0, 10)
		spoil(j, disk)
		assert.Equal(t, first, find(t, j, 7, 0, 99), name)
		assert.Zero(t, j.Damaged(), name)
	}
}

func TestAnIndexCountsTowardTheSizeBeforeItIsWritten(t *testing.T) {
	j := openIndexed(t, memfs.New())
	e := Entry{Count: 50_000, Body: make([]byte, leastIndexed), Tags: make([]byte, 100_000)}
	require.NoError(t, j.Append(Commit{Entries: []Entry{e}}))
	before := j.Size()
	require.NoError(t, j.Roll())
	assert.Greater(t, j.Segments()[0].Size, int64(leastIndexed+100_000))
	assert.InDelta(t, before, j.Size(), 1000)
}
