package claimlog

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/testkit/memfs"
)

func open(t *testing.T, disk *memfs.FS) *Noted {
	var journals []*journal.Journal
	for _, dir := range []string{"/claims", "/messages"} {
		j, err := journal.Open(journal.Options{FS: disk, Dir: dir, SegmentBytes: 32 * 100})
		require.NoError(t, err)
		journals = append(journals, j)
	}
	return NewNoted(journals[0], journals[1])
}

func records(t *testing.T, l *Noted, from uint64) (all []string) {
	for record, err := range l.Records(from) {
		require.NoError(t, err)
		require.Equal(t, from+uint64(len(all)), record.Position)
		all = append(all, string(record.Data))
	}
	return all
}

func TestAPowerCutKeepsEachRecordOnceTheMessagesAreSynced(t *testing.T) {
	disk := memfs.New()
	l := open(t, disk)
	var want []string
	for i := range 40 {
		want = append(want, fmt.Sprint(i, strings.Repeat(".", i*i%120)))
		require.NoError(t, l.Append([]byte(want[i])))
		early := records(t, open(t, disk.Clone().Crash(memfs.KeepNone)), 0)
		require.GreaterOrEqual(t, len(early), i)
		require.Equal(t, strings.Join(want[:len(early)], " "), strings.Join(early, " "))

		require.NoError(t, l.messages.Sync())
		if i%3 == 0 {
			disk = disk.Crash(memfs.KeepNone)
			l = open(t, disk)
		}
		require.Equal(t, want, records(t, l, 0))
		require.Equal(t, want[i:], records(t, l, uint64(i)))
		require.Len(t, l.messages.Notes(notekey.Claims), len(l.noted))
		require.LessOrEqual(t, l.bytes, 100)
	}
}

func TestSmallRecordsTouchTheirOwnJournalOnlyToExpire(t *testing.T) {
	l := open(t, memfs.New())
	for range 3 {
		require.NoError(t, l.Append([]byte("small")))
	}
	require.NoError(t, l.Trim(0))
	assert.Empty(t, l.journal.Segments())

	require.NoError(t, l.Trim(3))
	assert.Empty(t, records(t, l, 0))
	assert.Empty(t, l.messages.Notes(notekey.Claims))
	assert.EqualValues(t, 3, l.End())
}

func TestALostNoteCostsOnlyItsOwnRecord(t *testing.T) {
	disk := memfs.New()
	l := open(t, disk)
	for _, data := range []string{"a", "b", "c"} {
		require.NoError(t, l.Append([]byte(data)))
	}
	l.messages.SetNote(noteKey(1), nil)
	require.NoError(t, l.messages.Sync())

	disk = disk.Crash(memfs.KeepNone)
	l = open(t, disk)
	require.NoError(t, l.Append([]byte("d")))
	require.NoError(t, l.messages.Sync())
	assert.Equal(t, []string{"a", "c", "d"}, records(t, open(t, disk.Crash(memfs.KeepNone)), 0))
}
