package outbox

import (
	"fmt"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/testkit/pgtest"
)

// eachWay runs a test on a direct connection to Postgres, and through PgBouncer in each of its modes.
func eachWay(t *testing.T, test func(*rig)) {
	t.Parallel()
	t.Run("direct", func(t *testing.T) { test(newRig(t, standardTable)) })
	for _, mode := range []pgtest.PoolMode{pgtest.SessionMode, pgtest.TransactionMode} {
		t.Run(string(mode), func(t *testing.T) {
			r := newRig(t, standardTable)
			r.goVia(r.db.Pooled(mode))
			test(r)
		})
	}
}

// lockID returns the id under which relays of every version lock the table.
func (r *rig) lockID() int64 {
	return int64(xxhash.Sum64String(`relay "` + r.db.Schema + `"."outbox"`))
}

func TestTheLockShutsOutRelaysOfEveryVersion(t *testing.T) {
	eachWay(t, func(r *rig) {
		r.exec(fmt.Sprintf("SELECT pg_advisory_lock(%d)", r.lockID()))
		second := r.open()
		require.ErrorIs(r, second.Lock(r.Context()), source.ErrStandby)
		r.exec("SELECT pg_advisory_unlock_all()")

		first := r.locked()
		r.fill(3)
		r.drain(first)
		require.ErrorIs(r, second.Lock(r.Context()), source.ErrStandby)
		assert.Equal(r, []string{"false"}, r.db.Texts("SELECT pg_try_advisory_xact_lock($1)::text", r.lockID()))

		first.Unlock()
		r.await(func(c *assert.CollectT) { assert.NoError(c, second.Lock(r.Context())) })
		_, err := first.List(r.Context(), everything)
		assert.ErrorIs(r, err, errLockLost)
	})
}

func TestASilentHolderLosesTheLockAndLearnsIt(t *testing.T) {
	eachWay(t, func(r *rig) {
		r.fill(1)
		first := r.locked(func(o *Options) { o.Silence = time.Second })
		second := r.locked()
		for range 2 { // call twice, to check that a failed call does not take the lock again
			_, err := first.List(r.Context(), everything)
			require.Error(r, err)
		}
		first.Unlock()
		r.await(func(c *assert.CollectT) { assert.ErrorIs(c, first.Lock(r.Context()), source.ErrStandby) })
		assert.Empty(r, r.delete(first, r.refs(second)))
		assert.Empty(r, r.left())
	})
}

func TestAFailedDeleteKeepsTheLock(t *testing.T) {
	eachWay(t, func(r *rig) {
		r.fill(1)
		r.exec("CREATE TABLE child (seq bigint REFERENCES outbox INITIALLY DEFERRED); INSERT INTO child VALUES (1)")
		o := r.locked()
		r.await(func(c *assert.CollectT) {
			_, err := o.Delete(r.Context(), r.refs(o))
			assert.ErrorContains(c, err, "foreign key")
		})
		require.ErrorIs(r, r.open().Lock(r.Context()), source.ErrStandby)
		assert.Len(r, r.refs(o), 1)
	})
}

func TestTheHolderDelaysNeitherVacuumNorTruncate(t *testing.T) {
	eachWay(t, func(r *rig) {
		r.fill(1)
		r.items(r.locked())
		const snapshots = "SELECT state FROM pg_stat_activity WHERE usename = $1 AND backend_xmin IS NOT NULL"
		r.await(func(c *assert.CollectT) { assert.Empty(c, r.db.Texts(snapshots, r.user)) })
		r.exec("SET lock_timeout = '1min'; TRUNCATE outbox")
	})
}

func TestNothingStaysOnAPooledConnection(t *testing.T) {
	r := newRig(t, standardTable)
	pool := r.db.Pooled(pgtest.TransactionMode, "default_pool_size = 2")
	r.url = pool.URL
	const state = `SELECT name || '=' || setting FROM pg_settings WHERE name <> 'application_name'
		UNION ALL SELECT statement FROM pg_prepared_statements
		UNION ALL SELECT name FROM pg_cursors WHERE name <> ''
		UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()`
	// Open two transactions at once, so as to see the state of both of the pooler's connections.
	states := func() (both [2]string) {
		for i := range both {
			conn := pool.Connect()
			defer conn.Close(t.Context())
			results, err := conn.PgConn().Exec(t.Context(), "BEGIN; "+state).ReadAll()
			require.NoError(t, err)
			both[i] = fmt.Sprintf("%s", results[1].Rows)
		}
		return both
	}
	before := states()

	r.fill(3)
	o := r.locked()
	r.drain(o)
	o.Close()
	assert.Equal(t, before, states())
}

func TestAPoolOfOneConnection(t *testing.T) {
	t.Parallel()
	// Shorten the timeout, because taking the table's lock waits for a fifth of it.
	brisk := func(o *Options) { o.Timeout = 15 * time.Second }
	t.Run("works in session mode", func(t *testing.T) {
		r := newRig(t, standardTable)
		r.goVia(r.db.Pooled(pgtest.SessionMode, "default_pool_size = 1"))
		r.fill(3)
		assert.Len(t, r.drain(r.locked(brisk)), 3)
	})
	t.Run("is left to the application in transaction mode", func(t *testing.T) {
		r := newRig(t, standardTable)
		pool := r.db.Pooled(pgtest.TransactionMode, "default_pool_size = 1")
		r.url = pool.URL
		o := r.open(brisk)
		r.await(func(c *assert.CollectT) {
			o.Unlock()
			assert.ErrorContains(c, o.Lock(t.Context()), "pooler")
		})
		assert.Equal(t, []string{"on"}, pool.Texts("SHOW enable_seqscan"))
		r.await(func(c *assert.CollectT) {
			assert.Equal(c, []string{"true"}, r.db.Texts("SELECT pg_try_advisory_xact_lock($1)::text", r.lockID()))
		})
	})
}
