package outbox

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/testkit/pgtest"
	"github.com/relay/relay/internal/testkit/sourcetest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"direct", "pooled"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			sourcetest.Conform(t, func(t *testing.T) sourcetest.Fixture {
				r := rigOn(t, pgtest.New(t), standardTable)
				if way == "pooled" {
					r.goVia(r.db.Pooled(pgtest.TransactionMode))
				}
				return fixture{r}
			})
		})
	}
}

// A fixture gives the conformance tests the application's side of a real outbox table.
type fixture struct{ rig *rig }

func (f fixture) Connect() source.Source {
	return f.rig.open(func(o *Options) { o.MessageBytes = envelope.MaxData })
}

func (f fixture) Write(data string) (seq int64, commit func()) {
	r := f.rig
	tx, err := r.db.Connect().Begin(r.Context())
	require.NoError(r, err)
	const insert = "INSERT INTO outbox (topic, data) VALUES ('orders', $1) RETURNING seq"
	require.NoError(r, tx.QueryRow(r.Context(), insert, []byte(data)).Scan(&seq))
	return seq, func() {
		require.NoError(r, tx.Commit(r.Context()))
		require.NoError(r, tx.Conn().Close(r.Context()))
	}
}

func (f fixture) Replace(seq int64, data string) {
	f.rig.db.Exec("UPDATE outbox SET id = DEFAULT, data = $2 WHERE seq = $1", seq, []byte(data))
}

func (f fixture) LockItem(seq int64) (unlock func()) {
	return f.rig.begin(fmt.Sprintf("SELECT FROM outbox WHERE seq = %d FOR UPDATE", seq))
}

func (f fixture) BreakLock() {
	const end = `SELECT pg_terminate_backend(pid)::text FROM pg_locks JOIN pg_stat_activity USING (pid)
		WHERE locktype = 'advisory' AND usename = $1`
	f.rig.await(func(c *assert.CollectT) { assert.Empty(c, f.rig.db.Texts(end, f.rig.user)) })
}
