package source_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/memfs"
	"github.com/relay/relay/internal/testkit/sourcetest"
)

func TestALateCommitIsStoredBeforeTheRowsThatFollowIt(t *testing.T) {
	withTable(t, func(t *testing.T, table *sourcetest.Table, _ *replica, out *partner) {
		out.setDown(true)
		slow := table.Begin()
		slow.Insert(order("late"))
		early := numbered("early", 100)
		for _, data := range early {
			failed := table.Begin()
			failed.Insert(order("never"))
			failed.Rollback()
			insert(table, data)
		}
		slow.Commit()
		insert(table, "next")
		out.setDown(false)
		require.Equal(t, append(early, "late", "next"), out.after(recovery))
	})
}

func TestAPollListsNoRowThatIsUnsettled(t *testing.T) {
	withTable(t, func(t *testing.T, table *sourcetest.Table, r *replica, out *partner) {
		out.setDown(true)
		insert(table, numbered("m", 10_000)...)
		before := table.Listed()
		pass(time.Second)
		insert(table, "new")
		require.EqualValues(t, 10_001, r.status().Unsettled)
		require.Equal(t, 1, table.Listed()-before)
	})
}

func TestTheSweepFindsARowThatIsRestoredAmongUnsettledRows(t *testing.T) {
	withTable(t, func(t *testing.T, table *sourcetest.Table, _ *replica, out *partner) {
		table.Insert(sourcetest.Row{Topic: "unrouted"})
		insert(table, "a")
		table.Insert(sourcetest.Row{Topic: "unrouted"})
		pass(time.Second)
		table.Put(sourcetest.Row{Seq: 2, Topic: "orders", Data: "restored"})
		require.Equal(t, []string{"a", "restored"}, out.after(2*time.Second))
	})
}

// padded returns a row of about 1 KiB, whose payload begins with the given word.
func padded(topic, word string) sourcetest.Row {
	return sourcetest.Row{Topic: topic, Data: word + " " + strings.Repeat("x", 1000)}
}

func TestRowsThatWaitForRoomHoldUpNoOtherDestinationAndKeepTheirOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := &sourcetest.Table{}
		full := &partner{down: true}
		free := &partner{}
		small := full.spec("full", "slow.*")
		small.MaxPendingBytes = 100 << 10
		r := startReplica(t, table, small, free.spec("free", "orders"))
		words := numbered("m", 1000)
		for i, word := range words {
			table.Insert(padded(fmt.Sprint("slow.", i), word))
		}
		pass(2 * time.Second)
		require.Equal(t, "waiting", r.status().State)
		require.Contains(t, r.status().Cause, "max_pending_bytes")

		before := table.Listed()
		insert(table, "other")
		require.Equal(t, []string{"other"}, free.after(time.Second))
		require.Less(t, table.Listed()-before, 10, "the rows that wait are not listed again")

		full.setDown(false)
		for _, word := range numbered("new", 100) {
			table.Insert(padded("slow.new", word))
			words = append(words, word)
			pass(poll)
		}
		require.Equal(t, words, full.after(recovery))
		require.Empty(t, left(table))
		require.Equal(t, "ready", r.status().State)
	})
}

func TestRowsThatShareADestinationKeepTheirOrderWhileAnotherIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := &sourcetest.Table{}
		a := &partner{down: true}
		b := &partner{down: true}
		specA := a.spec("a", "both", "a")
		specA.MaxPendingBytes = 20 << 10
		specB := b.spec("b", "both", "b")
		specB.MaxPendingBytes = 8 << 10
		startReplica(t, table, specA, specB)
		var forA, forB []string
		for i, word := range numbered("m", 200) {
			topic := []string{"a", "b", "b", "a", "both", "a", "b"}[i%7]
			table.Insert(padded(topic, word))
			if topic != "b" {
				forA = append(forA, word)
			}
			if topic != "a" {
				forB = append(forB, word)
			}
		}
		pass(2 * time.Second)
		a.setDown(false)
		pass(5 * time.Second)
		b.setDown(false)
		require.Equal(t, forA, a.after(time.Minute))
		require.Equal(t, forB, b.after(0))
	})
}

func TestRowsThatWaitFollowAnEditOfTheirTopicsInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := &sourcetest.Table{}
		old := &partner{down: true}
		small := old.spec("old", "orders", "other")
		small.MaxPendingBytes = 1 << 10
		r := startReplica(t, table, small)
		table.Insert(padded("other", "filler"))
		table.Insert(padded("orders", "first"))
		pass(2 * poll)

		out := &partner{}
		require.NoError(t, r.Configure(old.spec("old", "other"), out.spec("new", "orders")))
		insert(table, "second")
		require.Equal(t, []string{"first", "second"}, out.after(time.Second))
	})
}

func TestARowThatIsTooLargeStaysUntilItIsReplaced(t *testing.T) {
	withTable(t, func(t *testing.T, table *sourcetest.Table, r *replica, out *partner) {
		huge := table.Insert(sourcetest.Row{Topic: "orders", Data: "huge", Oversized: true})
		insert(table, "a")
		require.Equal(t, []string{"a"}, out.after(5*time.Second))
		require.Equal(t, 1, r.status().Oversized)
		require.Contains(t, r.status().Cause, "the row with seq 1 is too large")

		table.Put(sourcetest.Row{Seq: huge.Seq, Topic: "orders", Data: "smaller"})
		require.Equal(t, []string{"a", "smaller"}, out.after(2*time.Second))
		require.Equal(t, "", r.status().Cause)
	})
}

func TestAFailedCallOnTheDiskLosesNoRow(t *testing.T) {
	for n := 1; n <= 25; n++ {
		withTable(t, func(t *testing.T, table *sourcetest.Table, r *replica, out *partner) {
			table.OnDelete = func(row sourcetest.Row) {
				out.mu.Lock()
				defer out.mu.Unlock()
				if !slices.Contains(out.got, row.Data) {
					t.Errorf("with call %d failing, %q was deleted before it was delivered", n, row.Data)
				}
			}
			r.FS.SetHook(memfs.FailAt(r.FS.Calls()+n, memfs.ErrIO))
			insert(table, "a", "b")
			insert(table, "c")
			require.Equal(t, []string{"a", "b", "c"}, out.after(10*time.Second), "call %d", n)
			require.Empty(t, left(table))
			r.FS.SetHook(nil)
		})
	}
}
