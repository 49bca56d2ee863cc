package audit

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/testkit/memfs"
)

const limitBytes = 16 << 10

func open(t *testing.T, disk *memfs.FS) *Log {
	l, err := Open(Options{
		Journal:    journal.Options{FS: disk, Dir: "/audit"},
		Limits:     func() Limits { return Limits{Age: time.Hour, Bytes: limitBytes} },
		VolumeFull: func() bool { return false },
	})
	require.NoError(t, err)
	return l
}

func entry(by, action string) api.AuditEntry {
	return api.AuditEntry{Change: api.Change{Time: time.Now(), By: by, Action: action}, Outcome: api.OutcomeDone}
}

func add(l *Log, by, action string) error { return l.Begin(entry(by, action))(entry(by, action)) }

// list reads every page, and returns the action and the outcome of each entry.
func list(t *testing.T, l *Log, q api.AuditQuery) (found []string) {
	q.Limit = 2
	for {
		page, err := l.List(t.Context(), q)
		require.NoError(t, err)
		for _, e := range page.Entries {
			found = append(found, e.Action+" "+e.Outcome)
		}
		if page.Next == "" {
			return found
		}
		q.After = page.Next
	}
}

func TestAPowerCutKeepsEndedRequestsAndShowsTheRunningOne(t *testing.T) {
	disk := memfs.New()
	l := open(t, disk)
	require.NoError(t, add(l, "a", "pause"))
	l.Begin(entry("a", "discard"))
	assert.Equal(t, []string{"pause done"}, list(t, l, api.AuditQuery{}))

	for range 2 {
		disk = disk.Crash(memfs.KeepNone)
		l = open(t, disk)
		assert.Equal(t, []string{"discard interrupted", "pause done"}, list(t, l, api.AuditQuery{}))
		l.Tidy()
	}
}

func TestEntriesWaitInMemoryWhileTheDiskIsFull(t *testing.T) {
	disk := memfs.New()
	disk.SetCapacity(0)
	l := open(t, disk)
	for _, action := range []string{"1", "2", "3"} {
		require.Error(t, add(l, "a", action))
	}
	want := []string{"3 done", "2 done", "1 done"}
	assert.Equal(t, want, list(t, l, api.AuditQuery{}))
	assert.Equal(t, 3, l.Unwritten())

	disk.SetCapacity(1 << 20)
	l.Tidy()
	assert.Zero(t, l.Unwritten())
	assert.Equal(t, want, list(t, open(t, disk.Crash(memfs.KeepNone)), api.AuditQuery{}))
}

func TestTheOldestEntriesGoWhenTheAuditIsLarge(t *testing.T) {
	l := open(t, memfs.New())
	const n = 300
	for i := range n {
		require.NoError(t, add(l, "a", strconv.Itoa(i)))
		require.LessOrEqual(t, l.Size(), int64(limitBytes))
	}
	found := list(t, l, api.AuditQuery{})
	assert.Greater(t, len(found), 20)
	for i, got := range found {
		require.Equal(t, strconv.Itoa(n-1-i)+" done", got)
	}
}

func TestEntriesAreFoundByCallerAndTimeUntilTheyExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := open(t, memfs.New())
		require.NoError(t, add(l, "a", "old"))
		time.Sleep(40 * time.Minute)
		require.NoError(t, add(l, "b", "new"))
		assert.Equal(t, []string{"old done"}, list(t, l, api.AuditQuery{By: "a"}))
		assert.Equal(t, []string{"old done"}, list(t, l, api.AuditQuery{Before: time.Now()}))
		assert.Equal(t, []string{"new done"}, list(t, l, api.AuditQuery{Since: time.Now()}))
		_, err := l.List(t.Context(), api.AuditQuery{After: "x"})
		require.ErrorIs(t, err, api.ErrInvalid)

		time.Sleep(40 * time.Minute)
		l.Tidy()
		assert.Equal(t, []string{"new done"}, list(t, l, api.AuditQuery{}))
		time.Sleep(40 * time.Minute)
		l.Tidy()
		assert.Equal(t, uint64(2), l.Journal().First(), "both entries are deleted from the disk")
	})
}
