package source_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/sourcetest"
)

func TestAStandbyTakesOverInOrderAndTheOldRelayRepeatsNothing(t *testing.T) {
	for _, standbyStays := range []bool{true, false} {
		withTable(t, func(t *testing.T, table *sourcetest.Table, old *replica, out *partner) {
			standby := startReplica(t, table, out.spec("out", "orders"))
			out.setDown(true)
			insert(table, "create")
			require.Equal(t, "standby", standby.status().State)
			old.kill()
			insert(table, "cancel")
			out.setDown(false)
			require.Equal(t, []string{"create", "cancel"}, out.after(recovery))
			require.Empty(t, left(table))

			if !standbyStays {
				standby.kill()
			}
			out.setDown(true)
			old.restart()
			out.setDown(false)
			require.Equal(t, []string{"create", "cancel"}, out.after(recovery))
			require.Empty(t, old.Listed())
			require.Zero(t, old.status().Unsettled)
		})
	}
}

func TestARelayThatLosesTheLockSettlesNothingAndCanTakeOverAgain(t *testing.T) {
	withTable(t, func(t *testing.T, table *sourcetest.Table, r *replica, out *partner) {
		out.setDown(true)
		insert(table, "a", "b")
		other := table.Connect()
		table.BreakLock()
		require.NoError(t, other.Lock(t.Context()))
		pass(2 * time.Second)
		out.setDown(false)
		require.Empty(t, out.after(recovery))
		require.Equal(t, "standby", r.status().State)
		require.Equal(t, []string{"a", "b"}, left(table))

		other.Unlock()
		insert(table, "c")
		require.Equal(t, []string{"a", "b", "c"}, out.after(2*time.Second))
		require.Empty(t, left(table))
	})
}

func TestAStartWaitsForTheDatabaseUntilTheTimeout(t *testing.T) {
	withTable(t, func(t *testing.T, table *sourcetest.Table, r *replica, out *partner) {
		out.setDown(true)
		insert(table, "a")
		r.kill()
		r.conn.SetReachable(false)
		r.restart()
		out.setDown(false)
		require.Empty(t, out.after(timeout-time.Second))
		require.Equal(t, []string{"a"}, out.after(2*time.Second))
	})
}

func TestARestartKeepsTheCopiesOfRowsThatAreStillThere(t *testing.T) {
	withTable(t, func(t *testing.T, table *sourcetest.Table, r *replica, out *partner) {
		out.setDown(true)
		rows := numbered("m", 5000)
		insert(table, rows...)
		r.kill()
		table.Remove(4500)
		r.restart()
		out.setDown(false)
		require.Equal(t, append(rows[:4499], rows[4500:]...), out.after(5*time.Second))
		require.EqualValues(t, 5000, r.status().Accepted)
		require.Empty(t, left(table))
	})
}

func TestARowThatReusesASeqIsNeverDeletedInPlaceOfTheOldOne(t *testing.T) {
	withTable(t, func(t *testing.T, table *sourcetest.Table, r *replica, out *partner) {
		out.setDown(true)
		insert(table, "old1", "old2")
		r.conn.SetReachable(false)
		out.setDown(false)
		pass(recovery)
		table.Truncate()
		insert(table, "new1", "new2", "new3")
		r.conn.SetReachable(true)
		require.Equal(t, []string{"old1", "old2", "new1", "new2", "new3"}, out.after(5*time.Second))
		require.Empty(t, left(table))
	})
}

func TestTheCopyOfARowThatIsDeletedOrEditedIsDropped(t *testing.T) {
	withTable(t, func(t *testing.T, table *sourcetest.Table, r *replica, out *partner) {
		out.setDown(true)
		insert(table, "deleted", "kept")
		bad := table.Insert(sourcetest.Row{ID: "x", Topic: "orders", Data: "bad", Bad: true})
		pass(time.Second)
		table.Remove(1)
		table.Put(sourcetest.Row{Seq: bad.Seq, ID: "x", Topic: "orders", Data: "mended"})
		pass(2 * time.Second)
		out.setDown(false)
		require.Equal(t, []string{"kept", "mended"}, out.after(recovery))
		require.Empty(t, left(table))
		require.Zero(t, r.Status().Dead)
	})
}

func TestNothingIsSentWhileADropIsHalfDone(t *testing.T) {
	withTable(t, func(t *testing.T, table *sourcetest.Table, r *replica, out *partner) {
		out.setDown(true)
		insert(table, "create", "cancel")
		r.halfDrops.Store(true)
		other := table.Connect()
		table.BreakLock()
		require.NoError(t, other.Lock(t.Context()))
		pass(2 * time.Second)
		r.conn.SetReachable(false)
		out.setDown(false)
		require.Empty(t, out.after(recovery))

		r.halfDrops.Store(false)
		r.conn.SetReachable(true)
		pass(2 * time.Second)
		other.Unlock()
		require.Equal(t, []string{"create", "cancel"}, out.after(recovery))
	})
}

func TestTheRowsAfterATruncateKeepTheirOrder(t *testing.T) {
	withTable(t, func(t *testing.T, table *sourcetest.Table, _ *replica, out *partner) {
		out.setDown(true)
		insert(table, "old1", "old2")
		pass(1500 * time.Millisecond)
		table.Truncate()
		// Only the last row gets a sequence number that is high enough for the relay's polls to find.
		insert(table, "new1", "new2", "new3")
		pass(5 * time.Second)
		out.setDown(false)
		require.Equal(t, []string{"new1", "new2", "new3"}, out.after(recovery))
	})
}
