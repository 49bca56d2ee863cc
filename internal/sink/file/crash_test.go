package file

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/memfs"
)

// A fileRun sends three batches to a file, across any number of restarts, and remembers what was acknowledged.
type fileRun struct {
	acked   int
	rotates bool // if set, the file is rotated (renamed) before the last simulated process starts
}

const runBatch, runTotal = 4, 12

// live simulates one process of relay, which sends the remaining batches to the file. The process continues after its
// first error, and stops at its second error.
func (r *fileRun) live(t *testing.T, disk *memfs.FS) {
	f := New(disk, inbox)
	for failures := 0; r.acked < runTotal && failures < 2; {
		if deliver(t, f, r.acked, r.acked+runBatch) == nil {
			r.acked += runBatch
		} else {
			failures++
		}
	}
}

// finish simulates one more process of relay. It checks that the file then has every message, even after a power cut.
func (r fileRun) finish(t *testing.T, disk *memfs.FS) {
	if r.rotates {
		_ = disk.Rename(inbox, rotatedInbox) // ignore the error: the file may not exist yet
	}
	r.live(t, disk)
	require.NoError(t, disk.SyncDir("/srv/app"))
	disk = disk.Crash(memfs.KeepNone)
	old := linesIn(disk, rotatedInbox)
	if !slices.ContainsFunc(old, func(line string) bool { return len(line) <= 2 && line[0] <= '9' && line[0] >= '0' }) {
		// Ignore a rotated file that has no complete line. The sink cannot know that relay wrote such a file, so it
		// does not repair the file.
		old = nil
	}
	require.Equal(t, idRange(0, runTotal), append(old, linesIn(disk, inbox)...))
}

func sweepFile(t *testing.T, base *memfs.FS, before fileRun) {
	dry := base.Kill()
	new(before).live(t, dry)
	for _, faults := range [][2]error{
		{memfs.ErrPowerCut}, {memfs.ErrIO}, {memfs.ErrNoSpace}, {memfs.ErrShortWrite},
		{memfs.ErrIO, memfs.ErrPowerCut}, {memfs.ErrShortWrite, memfs.ErrPowerCut},
	} {
		for n := 1; n <= dry.Calls(); n++ {
			t.Run(fmt.Sprint(faults, " at call ", n), func(t *testing.T) {
				disk := base.Kill()
				r := before
				disk.SetHook(func(c memfs.Call) error { return map[int]error{n: faults[0], n + 1: faults[1]}[c.N] })
				r.live(t, disk)
				r.finish(t, disk.Kill())
				some := memfs.KeepSome(uint64(n))
				others := memfs.KeepSome(uint64(n) + 1000)
				for _, keep := range []memfs.Keep{memfs.KeepNone, memfs.KeepAll, some, others} {
					r.finish(t, disk.Crash(keep))
				}
			})
		}
	}
}

func TestFileGetsEachMessageOnceWhateverCallFails(t *testing.T) {
	t.Run("in place", func(t *testing.T) { sweepFile(t, memfs.New(), fileRun{}) })
	t.Run("rotated while down", func(t *testing.T) { sweepFile(t, memfs.New(), fileRun{rotates: true}) })
}

func TestFileGetsEachMessageOnceWhateverFailsDuringRecovery(t *testing.T) {
	disk := memfs.New()
	f := New(disk, inbox)
	require.NoError(t, deliver(t, f, 0, 8))
	disk.SetHook(func(c memfs.Call) error { return map[memfs.Op]error{memfs.OpSync: memfs.ErrPowerCut}[c.Op] })
	require.Error(t, deliver(t, f, 8, runTotal))
	t.Run("killed", func(t *testing.T) { sweepFile(t, disk.Kill(), fileRun{acked: 8}) })
	t.Run("torn", func(t *testing.T) { sweepFile(t, disk.Crash(memfs.KeepSome(3)), fileRun{acked: 8}) })
}
