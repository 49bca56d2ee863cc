package journal_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/testkit/memfs"
)

// A failed Roll can leave a segment file behind. If the file stayed until the later segments were dropped, it would
// look like a segment that has lost its records.
func TestTheFileOfAFailedRollIsRemovedByTheNext(t *testing.T) {
	disk := memfs.New()
	j, err := journal.Open(journal.Options{FS: disk, Dir: "/journal"})
	require.NoError(t, err)
	defer j.Close()

	disk.SetHook(func(c memfs.Call) error {
		if c.Op == memfs.OpSyncDir || c.Op == memfs.OpRemove {
			return memfs.ErrIO
		}
		return nil
	})
	require.Error(t, j.Roll())
	disk.SetHook(nil)
	require.NoError(t, j.Roll())

	files, err := disk.ReadDir("/journal")
	require.NoError(t, err)
	require.Len(t, files, len(j.Segments()))
}
