package vfs

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnOpenFileCanBeReplacedRotatedAndRemoved(t *testing.T) {
	disk := OS{}
	name := filepath.Join(t.TempDir(), "file")
	open := func(flag int) File {
		f, err := disk.OpenFile(name, flag)
		require.NoError(t, err)
		t.Cleanup(func() { _ = f.Close() })
		return f
	}
	read := func(f File) string {
		text := make([]byte, 3)
		_, err := f.ReadAt(text, 0)
		require.NoError(t, err)
		return string(text)
	}
	require.NoError(t, WriteFile(disk, name, []byte("old")))
	before := open(os.O_RDONLY)
	require.NoError(t, WriteFile(disk, name, []byte("new")))
	after := open(os.O_RDWR | os.O_APPEND)
	require.NoError(t, os.Rename(name, name+".1"), "as another program rotates it")
	require.NoError(t, disk.Remove(name+".1"))

	assert.Equal(t, []string{"old", "new"}, []string{read(before), read(after)})
	_, err := disk.OpenFile(name, os.O_RDONLY)
	assert.ErrorIs(t, err, fs.ErrNotExist)
}
