package source_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/memfs"
	"github.com/relay/relay/internal/testkit/sourcetest"
)

func TestARowStaysUntilEveryDestinationHasIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := &sourcetest.Table{}
		quick := &partner{}
		slow := &partner{down: true}
		r := startReplica(t, table, quick.spec("quick", "*"), slow.spec("slow", "*"))
		insert(table, "a", "b")
		require.Equal(t, []string{"a", "b"}, quick.after(5*time.Second))
		require.Equal(t, []string{"a", "b"}, left(table))
		require.EqualValues(t, 2, r.status().Unsettled)

		slow.setDown(false)
		require.Equal(t, []string{"a", "b"}, slow.after(recovery))
		require.Empty(t, left(table))
		require.Equal(t, api.Source{Name: "orders", State: "ready", Accepted: 2}, r.status())
	})
}

func TestADeadLetterKeepsItsRowUntilItIsDiscarded(t *testing.T) {
	withTable(t, func(t *testing.T, table *sourcetest.Table, r *replica, out *partner) {
		table.Insert(order("a"))
		table.Insert(sourcetest.Row{Topic: "orders", Data: "bad", Bad: true})
		table.Insert(sourcetest.Row{Topic: "unrouted", Data: "stray"})
		insert(table, "b")
		pass(time.Second)
		r.kill()
		r.restart()
		require.Equal(t, []string{"a", "b"}, out.after(5*time.Second))
		require.Equal(t, []string{"bad", "stray"}, left(table))

		result, err := r.Engine.DiscardDead(t.Context(), api.Selection{All: true})
		require.NoError(t, err)
		require.EqualValues(t, 2, result.Count)
		pass(time.Second)
		require.Empty(t, left(table))
	})
}

func TestALockedRowHoldsUpNoOtherAndIsDeletedLater(t *testing.T) {
	withTable(t, func(t *testing.T, table *sourcetest.Table, r *replica, out *partner) {
		unlock := table.LockRow(2)
		insert(table, "a", "b", "c")
		require.Equal(t, []string{"a", "b", "c"}, out.after(5*time.Second))
		require.Equal(t, []string{"b"}, left(table))
		require.Equal(t, api.Source{Name: "orders", State: "ready", Accepted: 3, Unsettled: 1}, r.status())

		unlock()
		require.Equal(t, []string{"a", "b", "c"}, out.after(2*time.Second))
		require.Empty(t, left(table))
	})
}

func TestDeliveryGoesOnWithoutTheDatabaseAndRowsAreDeletedAfterARestart(t *testing.T) {
	withTable(t, func(t *testing.T, table *sourcetest.Table, r *replica, out *partner) {
		out.setDown(true)
		insert(table, "a", "b")
		r.conn.SetReachable(false)
		out.setDown(false)
		require.Equal(t, []string{"a", "b"}, out.after(recovery))
		require.Equal(t, "backoff", r.status().State)
		require.Equal(t, sourcetest.ErrUnreachable.Error(), r.status().LastError)

		r.kill()
		r.restart()
		require.Equal(t, []string{"a", "b"}, out.after(time.Second))
		require.Empty(t, left(table))
		require.Equal(t, api.Source{Name: "orders", State: "ready", Accepted: 2}, r.status())
	})
}

func TestAStopDeletesTheRowsThatWereJustDelivered(t *testing.T) {
	withTable(t, func(t *testing.T, table *sourcetest.Table, r *replica, out *partner) {
		table.Insert(order("a"))
		for len(out.after(time.Millisecond)) == 0 {
			continue
		}
		require.Equal(t, []string{"a"}, left(table))
		r.stopRunner()
		require.Empty(t, left(table))
	})
}

func TestARowWhoseCopyIsDestroyedIsReadAgain(t *testing.T) {
	withTable(t, func(t *testing.T, table *sourcetest.Table, r *replica, out *partner) {
		out.setDown(true)
		insert(table, "a")
		insert(table, "victim")
		insert(table, "c")
		pass(time.Second)
		r.kill()
		flipFirst(t, r.FS, "/data/messages", "victim")
		r.restart()
		out.setDown(false)
		require.ElementsMatch(t, []string{"a", "victim", "c"}, out.after(5*time.Minute))
		require.Empty(t, left(table))
	})
}

// flipFirst flips a bit at the first occurrence of the given text in a folder's files.
func flipFirst(t *testing.T, fs *memfs.FS, dir, text string) {
	entries, err := fs.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		path := dir + "/" + entry.Name()
		data, err := fs.ReadFile(path)
		require.NoError(t, err)
		if i := strings.Index(string(data), text); i >= 0 {
			data[i] ^= 1
			require.NoError(t, fs.WriteFile(path, data))
			return
		}
	}
	t.Fatalf("no file has %q", text)
}

func TestLosingTheTicketsLosesAndRepeatsNothing(t *testing.T) {
	withTable(t, func(t *testing.T, table *sourcetest.Table, r *replica, out *partner) {
		out.setDown(true)
		insert(table, "a", "b")
		r.kill()
		files, err := r.FS.ReadDir("/data/sources")
		require.NoError(t, err)
		require.Len(t, files, 1)
		require.NoError(t, r.FS.Remove("/data/sources/"+files[0].Name()))
		r.restart()
		pass(5 * time.Second)
		require.Equal(t, []string{"a", "b"}, left(table))

		out.setDown(false)
		require.Equal(t, []string{"a", "b"}, out.after(5*time.Minute))
		require.Empty(t, left(table))
		require.Zero(t, r.status().Unsettled)
	})
}
