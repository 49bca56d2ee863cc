package memfs_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/testkit/memfs"
)

func appendTo(t *testing.T, disk vfs.FS, name, text string) vfs.File {
	f, err := disk.OpenFile(name, os.O_RDWR|os.O_APPEND|os.O_CREATE)
	require.NoError(t, err)
	_, err = f.Write([]byte(text))
	require.NoError(t, err)
	return f
}

func content(disk *memfs.FS, name string) string {
	data, err := disk.ReadFile(name)
	if err != nil {
		return "(none)"
	}
	return string(data)
}

func TestItBehavesLikeTheRealFilesystem(t *testing.T) {
	script := func(disk vfs.FS, root string) (seen []any) {
		at := func(name string) string { return filepath.Join(root, name) }
		note := func(v any, err error) {
			seen = append(seen, v, err == nil, errors.Is(err, fs.ErrNotExist), errors.Is(err, vfs.ErrLocked))
		}
		note(nil, disk.Mkdir(at("a/b")))
		note(nil, vfs.MkdirAll(disk, at("a/b")+"/"))
		note(nil, disk.Mkdir(at("a")))
		note(nil, disk.Remove(at("a")))
		note(nil, vfs.WriteFile(disk, at("a/f"), []byte("hello")))
		f := appendTo(t, disk, at("a/f"), " world")
		note(f.WriteAt([]byte("x"), 0))
		note(nil, f.Truncate(8))
		note(f.Write([]byte("!")))
		b := make([]byte, 20)
		note(f.ReadAt(b, 1))
		note(string(b), f.Close())
		note(f.Write(b))
		note(nil, disk.Rename(at("a/f"), at("a/g")))
		note(nil, disk.Remove(at("a/f")))
		entries, err := disk.ReadDir(at("a"))
		note(fmt.Sprint(entries), err)
		lock, err := disk.Lock(at("lock"))
		note(nil, err)
		_, err = disk.Lock(at("lock"))
		note(nil, err)
		note(nil, lock.Close())
		return seen
	}
	assert.Equal(t, script(vfs.OS{}, t.TempDir()), script(memfs.New(), "/"))
}

func TestOnlyWhatIsSyncedSurvivesAPowerCut(t *testing.T) {
	disk := memfs.New()
	require.NoError(t, disk.WriteFile("/d/named", []byte("synced")))
	f := appendTo(t, disk, "/d/named", ", not")
	require.NoError(t, appendTo(t, disk, "/d/nameless", "synced").Sync())
	require.NoError(t, disk.Rename("/d/named", "/d/moved"))
	state := func(disk *memfs.FS) []string {
		return []string{content(disk, "/d/named"), content(disk, "/d/moved"), content(disk, "/d/nameless")}
	}
	synced := []string{"synced", "(none)", "(none)"}
	all := []string{"(none)", "synced, not", "synced"}

	assert.Equal(t, all, state(disk.Clone().Crash(memfs.KeepNone)))
	assert.Equal(t, all, state(disk), "a clone leaves its source running")
	assert.Equal(t, synced, state(disk.Crash(memfs.KeepNone)))
	assert.Equal(t, all, state(disk.Crash(memfs.KeepAll)))
	assert.Equal(t, all, state(disk.Kill()))
	assert.Equal(t, synced, state(disk.Kill().Crash(memfs.KeepNone)))
	assert.ErrorIs(t, f.Sync(), memfs.ErrPowerCut)
	assert.ErrorIs(t, disk.Mkdir("/late"), memfs.ErrPowerCut)
}

func TestAChangeToAFileIsNotSeenInItsCopies(t *testing.T) {
	disk := memfs.New()
	require.NoError(t, disk.WriteFile("/f", []byte("first")))
	overwrite := func(disk *memfs.FS, text string) vfs.File {
		f, err := disk.OpenFile("/f", os.O_RDWR)
		require.NoError(t, err)
		_, err = f.WriteAt([]byte(text), 0)
		require.NoError(t, err)
		return f
	}
	untouched := disk.Clone()
	unsynced := disk.Clone()
	require.NoError(t, overwrite(disk, "other").Sync())
	overwrite(unsynced, "third")

	assert.Equal(t, "first", content(untouched, "/f"))
	assert.Equal(t, "other", content(disk, "/f"))
	assert.Equal(t, "third", content(unsynced.Crash(memfs.KeepAll), "/f"))
	assert.Equal(t, "first", content(unsynced.Crash(memfs.KeepNone), "/f"))
}

func TestASeedPicksSectorsAndSizes(t *testing.T) {
	disk := memfs.New()
	require.NoError(t, disk.WriteFile("/f", nil))
	appendTo(t, disk, "/f", string(bytes.Repeat([]byte("x"), 4096)))
	var holed, short bool
	for seed := range uint64(30) {
		got := content(disk.Crash(memfs.KeepSome(seed)), "/f")
		require.Equal(t, got, content(disk.Crash(memfs.KeepSome(seed)), "/f"))
		holed = holed || bytes.Contains([]byte(got), []byte("\x00x"))
		short = short || len(got)%512 != 0
	}
	assert.True(t, holed && short)
}

func TestAFailedSyncLosesItsBytesUnlessTheyAreSalvaged(t *testing.T) {
	disk := memfs.New()
	require.NoError(t, disk.WriteFile("/f", []byte("a")))
	f := appendTo(t, disk, "/f", "b")
	disk.SetHook(memfs.FailAt(disk.Calls()+1, memfs.ErrIO))
	require.ErrorIs(t, f.Sync(), memfs.ErrIO)
	require.NoError(t, appendTo(t, disk, "/f", "cd").Sync())
	assert.Equal(t, "abcd", content(disk, "/f"))
	assert.Equal(t, "a\x00cd", content(disk.Crash(memfs.KeepAll), "/f"))

	disk = disk.Kill()
	require.NoError(t, vfs.Salvage(disk, "/f", 1, 3))
	assert.Equal(t, "abc", content(disk.Crash(memfs.KeepNone), "/f"))
}

func TestSpaceRunsOutAndComesBackAtTheLastClose(t *testing.T) {
	disk := memfs.New()
	disk.SetCapacity(5)
	f := appendTo(t, disk, "/f", "abc")
	n, err := f.Write([]byte("def"))
	assert.Equal(t, 2, n)
	assert.ErrorIs(t, err, memfs.ErrNoSpace)
	require.NoError(t, disk.Remove("/f"))
	assert.EqualValues(t, 5, disk.Used())
	require.NoError(t, f.Close())
	free, err := disk.Free("/")
	require.NoError(t, err)
	assert.EqualValues(t, 5, free)
}

func TestAHookSeesAndFailsCalls(t *testing.T) {
	disk := memfs.New()
	_, err := disk.Lock("/lock")
	require.NoError(t, err)
	f := appendTo(t, disk, "/f", "")
	disk.SetHook(func(c memfs.Call) error {
		assert.Equal(t, memfs.Call{N: 4, Op: memfs.OpWrite, Path: "/f"}, c)
		return memfs.ErrShortWrite
	})
	_, err = f.Write([]byte("abcd"))
	assert.ErrorIs(t, err, memfs.ErrShortWrite)
	disk = disk.Kill()
	assert.Equal(t, "ab", content(disk, "/f"))
	_, err = disk.Lock("/lock")
	assert.NoError(t, err)
}
