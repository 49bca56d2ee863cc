package verify

import (
	"bytes"
	"context"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/storage"
)

const entries = 40

// filled returns an open directory with entries in every journal, over several segments.
func filled(t *testing.T) (*storage.Dir, string) {
	t.Helper()
	path := t.TempDir()
	dir, err := storage.Open(storage.Options{
		FS:     vfs.OS{},
		Path:   path,
		Limits: storage.Limits{MaxBytes: 32 << 10},
		Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)

	message := envelope.Envelope{ID: "1", Topic: "t", Origin: "o", Time: time.Now(), Data: []byte("payload")}
	block, _ := envelope.Pack([]envelope.Envelope{message})
	for _, j := range dir.Journals() {
		for range entries {
			require.NoError(t, j.Append(journal.Commit{Entries: []journal.Entry{{Count: 1, Body: block}}, Lazy: true}))
		}
	}
	return dir, path
}

func stopped(t *testing.T) string {
	t.Helper()
	dir, path := filled(t)
	require.NoError(t, dir.Close())
	return path
}

func segments(t *testing.T, path, name string) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(path, name, "*"))
	require.NoError(t, err)
	require.Greater(t, len(files), 1)
	return files
}

func edit(t *testing.T, file string, change func([]byte) []byte) {
	t.Helper()
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file, change(data), 0o600))
}

// check runs Dir on a data directory and returns the report. It fails the test if Dir has changed any file.
func check(t *testing.T, path string) Report {
	t.Helper()
	contents := func() map[string]string {
		files := map[string]string{}
		require.NoError(t, filepath.WalkDir(path, func(name string, _ fs.DirEntry, err error) error {
			data, _ := os.ReadFile(name) // fails for a directory, which is then recorded as empty
			files[name] = string(data)
			return err
		}))
		return files
	}
	before := contents()
	report, err := Dir(t.Context(), vfs.OS{}, path)
	require.NoError(t, err)
	assert.Equal(t, before, contents())
	return report
}

func TestATornTailAndAMissingLockFileAreNoDamage(t *testing.T) {
	path := stopped(t)
	files := segments(t, path, "messages")
	edit(t, files[len(files)-1], func(data []byte) []byte { return append(data, make([]byte, 4096)...) })
	require.NoError(t, os.Remove(filepath.Join(path, "lock")))

	report := check(t, path)
	assert.Empty(t, report.Damage)
	require.Len(t, report.Journals, 4)
	for _, j := range report.Journals {
		assert.EqualValues(t, entries, j.Records, j.Name)
	}
}

func TestAChangedByteIsFoundInEveryJournal(t *testing.T) {
	for i, name := range []string{"messages", "parked", "claims", "history"} {
		path := stopped(t)
		file := segments(t, path, name)[0]
		edit(t, file, func(data []byte) []byte { return bytes.Replace(data, []byte("payload"), []byte("paylobd"), 1) })

		report := check(t, path)
		require.Len(t, report.Damage, 1, name)
		assert.Regexp(t, `: \d+ bytes from offset \d+$`, report.Damage[0])
		assert.Contains(t, report.Damage[0], file)
		assert.EqualValues(t, entries-1, report.Journals[i].Records)
	}
}

func TestASoundFrameThatHoldsNoBlockIsDamage(t *testing.T) {
	dir, path := filled(t)
	require.NoError(t, dir.Messages.Append(journal.Commit{Entries: []journal.Entry{{Count: 1, Body: []byte("junk")}}}))
	require.NoError(t, dir.Close())
	report := check(t, path)
	require.Len(t, report.Damage, 1)
	assert.Contains(t, report.Damage[0], "malformed block")
}

func TestOnlyAStoppedNodesDirectoryIsChecked(t *testing.T) {
	dir, path := filled(t)
	_, err := Dir(t.Context(), vfs.OS{}, path)
	assert.ErrorContains(t, err, "is running")
	require.NoError(t, dir.Close())

	empty := t.TempDir()
	for _, other := range []string{empty, filepath.Join(empty, "missing"), filepath.Join(path, "lock")} {
		_, err = Dir(t.Context(), vfs.OS{}, other)
		assert.ErrorIs(t, err, ErrNotDataDir)
	}
	made, _ := os.ReadDir(empty)
	assert.Empty(t, made)

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = Dir(ended, vfs.OS{}, path)
	assert.ErrorIs(t, err, context.Canceled)
}
