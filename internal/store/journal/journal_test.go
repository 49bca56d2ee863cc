package journal

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/testkit/memfs"
)

const (
	testDir = "/data/journal"
	tiny    = 1       // a segment size so small that a segment ends after a few commits
	roomy   = 1 << 20 // a segment size so large that one segment holds everything
)

func open(t require.TestingT, fsys vfs.FS, segmentBytes int64) *Journal {
	j, err := Open(Options{FS: fsys, Dir: testDir, SegmentBytes: segmentBytes})
	require.NoError(t, err)
	return j
}

func entries(bodies ...string) (es []Entry) {
	for _, body := range bodies {
		route := Route{Destination: "d", Tally: Tally{2, uint64(len(body))}}
		es = append(es, Entry{Count: 2, Body: []byte(body), Routes: []Route{route}})
	}
	return es
}

// write stores each body in a commit of its own.
func write(t require.TestingT, j *Journal, bodies ...string) {
	for _, body := range bodies {
		require.NoError(t, j.Append(Commit{Entries: entries(body)}))
	}
}

func readFrom(t require.TestingT, j *Journal, from Place) []string {
	bodies := []string{}
	for e, err := range j.Scan(from, j.Head().Position) {
		require.NoError(t, err)
		bodies = append(bodies, string(e.Body))
	}
	return bodies
}

func read(t require.TestingT, j *Journal) []string { return readFrom(t, j, Place{}) }

func numbered(n int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, fmt.Sprintf("message %02d", i))
	}
	return bodies
}

func failAll(op memfs.Op, err error) memfs.Hook {
	return func(c memfs.Call) error {
		if c.Op == op {
			return err
		}
		return nil
	}
}

func TestEntriesComeBackWholeFromARealDisk(t *testing.T) {
	opts := Options{FS: vfs.OS{}, Dir: t.TempDir()}
	j, err := Open(opts)
	require.NoError(t, err)
	sent := entries("small", strings.Repeat("large", writeChunk), "last")
	sent[1].Meta = []byte("meta")
	sent[1].Routes[0].Mask = []byte{0b10}
	sent[1].Routes[0].Rule = 7
	require.NoError(t, j.Append(Commit{Entries: sent, Notes: Notes{"k": []byte("v")}}))
	require.NoError(t, j.Close())
	require.ErrorIs(t, j.Append(Commit{Entries: entries("late")}), ErrClosed)

	j, err = Open(opts)
	require.NoError(t, err)
	defer j.Close()
	var got []*Entry
	for e, err := range j.Scan(Place{Position: 3}, 4) {
		require.NoError(t, err)
		got = append(got, e)
	}
	require.Len(t, got, 1)
	got[0].Time = sent[1].Time
	assert.Equal(t, sent[1], *got[0])
	route := got[0].Route("d")
	assert.Equal(t, Tally{2, 5}, route.Before)
	assert.Equal(t, []bool{false, true, false}, []bool{route.Has(0), route.Has(1), route.Has(9)})
	assert.Nil(t, got[0].Route("other"))
	assert.Equal(t, []byte("v"), j.Note("k"))
}

func TestWaitingCommitsShareAnFsyncAndAreHiddenUntilIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := memfs.New()
		j := open(t, disk, roomy)
		write(t, j, "first")
		syncs := 0
		release := make(chan struct{})
		disk.SetHook(func(c memfs.Call) error {
			if c.Op == memfs.OpSync {
				syncs++
				<-release
			}
			return nil
		})
		var writers sync.WaitGroup
		for _, body := range numbered(10) {
			writers.Go(func() { write(t, j, body) })
			synctest.Wait()
		}
		assert.Equal(t, []string{"first"}, read(t, j))
		close(release)
		writers.Wait()
		assert.Equal(t, 2, syncs)
		assert.Equal(t, numbered(10), read(t, j)[1:])
	})
}

func TestNotesTotalsAndEpochsOutliveTheirSegments(t *testing.T) {
	disk := memfs.New()
	j := open(t, disk, tiny)
	value := []byte("kept")
	require.NoError(t, j.Append(Commit{Notes: Notes{"mark/a": value, "mark/b": value}}))
	copy(value, "oops") // the caller may reuse its memory
	j.SetNote("mark/b", nil)
	write(t, j, numbered(20)...)
	head := j.Head()
	epochs := j.Epochs()
	require.NoError(t, j.Drop(head.Position))
	assert.Equal(t, disk.Used(), j.Size())

	j = open(t, disk.Crash(memfs.KeepNone), tiny)
	assert.Empty(t, read(t, j))
	assert.Equal(t, head.Position, j.First())
	assert.Equal(t, head, j.Head())
	assert.Equal(t, epochs, j.Epochs())
	assert.Equal(t, Notes{"a": []byte("kept")}, j.Notes("mark/"))
}

func TestClonesWriteUnderDifferentEpochs(t *testing.T) {
	disk := memfs.New()
	a := open(t, disk, roomy)
	write(t, a, "shared")
	b := open(t, disk.Clone(), roomy)
	write(t, a, "same")
	write(t, b, "same")
	assert.Equal(t, a.Epochs().At(1), b.Epochs().At(1))
	assert.NotEqual(t, a.Epochs().At(2), b.Epochs().At(2))
	assert.Zero(t, a.Epochs().At(4))
}

func TestNoHintMakesAScanSkipEntries(t *testing.T) {
	j := open(t, memfs.New(), roomy)
	write(t, j, numbered(4)...)
	for offset := int64(-1); offset < j.Size()+2; offset++ {
		hinted := Place{Position: 2, Segment: 1, Offset: offset}
		require.Equal(t, numbered(4)[1:], readFrom(t, j, hinted), "offset %d", offset)
	}
	assert.Zero(t, j.Damaged())
}

func TestAScanDoesNotReadLargeNotes(t *testing.T) {
	disk := memfs.New()
	j := open(t, disk, 16*roomy)
	write(t, j, "before")
	require.NoError(t, j.Append(Commit{Notes: Notes{"large": make([]byte, 20*readAhead)}}))
	write(t, j, "after")

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	assert.Equal(t, []string{"before", "after"}, read(t, j))
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(10*readAhead))
	assert.Zero(t, j.Damaged())
}

func TestOpeningReadsOnlyTheNewestSegment(t *testing.T) {
	disk := memfs.New()
	j := open(t, disk, tiny)
	write(t, j, numbered(30)...)
	disk = disk.Kill()
	touched := map[string]bool{}
	disk.SetHook(func(c memfs.Call) error {
		if c.Op == memfs.OpRead {
			touched[c.Path] = true
		}
		return nil
	})
	open(t, disk, tiny)
	assert.Equal(t, map[string]bool{j.path(*j.newest()): true}, touched)
}

func TestAFullDiskRefusesStartsAndRecovers(t *testing.T) {
	disk := memfs.New()
	j := open(t, disk, tiny)
	write(t, j, numbered(20)...)
	disk.SetCapacity(disk.Used() + 10)
	require.ErrorIs(t, j.Append(Commit{Entries: entries("refused")}), memfs.ErrNoSpace)

	disk = disk.Crash(memfs.KeepAll)
	// Make overwrites fail too, as they do on a full copy-on-write volume.
	disk.SetHook(failAll(memfs.OpWrite, memfs.ErrNoSpace))
	j = open(t, disk, tiny)
	assert.Equal(t, numbered(20), read(t, j))
	require.NoError(t, j.Drop(30))
	disk.SetHook(nil)
	write(t, j, "accepted")
	assert.Equal(t, []string{"accepted"}, readFrom(t, j, Place{Position: 40}))
}

func TestSyncCoversLazyEntriesWhoseFirstFsyncFailed(t *testing.T) {
	disk := memfs.New()
	j := open(t, disk, roomy)
	require.NoError(t, j.Append(Commit{Entries: entries("lazy"), Lazy: true}))
	disk.SetHook(failAll(memfs.OpSync, memfs.ErrIO))
	require.ErrorIs(t, j.Sync(), memfs.ErrIO)
	disk.SetHook(nil)
	require.NoError(t, j.Sync())
	assert.Equal(t, []string{"lazy"}, read(t, open(t, disk.Crash(memfs.KeepNone), roomy)))
}

func TestReadOnlyChangesNothing(t *testing.T) {
	disk := memfs.New()
	j := open(t, disk, roomy)
	write(t, j, numbered(3)...)
	edit(t, disk, j.path(*j.newest()), func(b []byte) []byte { return append(spoil(b, "message 01"), "torn"...) })
	disk.SetHook(func(c memfs.Call) error {
		assert.Contains(t, []memfs.Op{memfs.OpReadDir, memfs.OpStat, memfs.OpOpen, memfs.OpRead, memfs.OpClose}, c.Op)
		return nil
	})
	j, err := Open(Options{FS: disk, Dir: testDir, ReadOnly: true})
	require.NoError(t, err)
	assert.Equal(t, []string{"message 00", "message 02"}, read(t, j))
	assert.Equal(t, 1, j.Damaged())
	assert.ErrorIs(t, j.Sync(), ErrClosed)
	assert.ErrorIs(t, j.Drop(6), ErrClosed)
	assert.NoError(t, j.Close())
}

func TestANewerFormatIsRefused(t *testing.T) {
	disk := memfs.New()
	require.NoError(t, disk.WriteFile(testDir+"/"+fmt.Sprintf(nameFormat, 1, 0, 0, Format+1), nil))
	_, err := Open(Options{FS: disk, Dir: testDir})
	assert.ErrorContains(t, err, "run a newer relay")
}

func TestEntriesInBuffersLastUntilThoseAreReleased(t *testing.T) {
	j := open(t, memfs.New(), 0)
	var bodies []string
	for i := range 8 * (maxLent + 2) {
		bodies = append(bodies, strings.Repeat(string(rune('0'+i%64)), readAhead/8))
	}
	write(t, j, bodies...)
	scan := func(b *Buffers, from uint64) (found [][]byte) {
		for e, err := range j.ScanInto(b, Place{Position: from}, j.Head().Position) {
			require.NoError(t, err)
			found = append(found, e.Body)
		}
		return found
	}
	var kept, reused Buffers
	found := scan(&kept, 0)
	for from := range uint64(3) {
		scan(&reused, 9*from)
		assert.Len(t, reused.lent, maxLent)
		reused.Free()
	}
	require.Len(t, found, len(bodies))
	for i, body := range found {
		require.Equal(t, bodies[i], string(body))
	}
}
