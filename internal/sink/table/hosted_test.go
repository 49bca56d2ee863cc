package table

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/connect/postgres"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/testkit/pgtest"
	"github.com/relay/relay/transport"
)

var marksTableSQL = postgres.Marks.Create(postgres.Table{"relay_marks"})

func TestRowsArriveUnderRowLevelSecurity(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	user := db.Schema
	db.Exec(inboxSQL + marksTableSQL + strings.ReplaceAll(`CREATE USER $user PASSWORD '`+password+`';
		GRANT USAGE ON SCHEMA $user TO $user; GRANT INSERT ON inbox TO $user;
		GRANT SELECT, INSERT, UPDATE ON relay_marks TO $user;
		ALTER TABLE inbox ENABLE ROW LEVEL SECURITY; ALTER TABLE relay_marks ENABLE ROW LEVEL SECURITY;
		CREATE POLICY reads ON inbox FOR SELECT USING (true);
		CREATE POLICY others ON inbox FOR INSERT TO relay WITH CHECK (true)`, "$user", user))
	r := newRig(t, db, strings.Replace(db.URL, "relay:", user+":", 1)+"&table=inbox")
	r.requireTablesFault(batch(0, 3), `"inbox" has row-level security`)

	db.Exec("CREATE POLICY writes ON inbox FOR INSERT TO " + user + " WITH CHECK (id <> '1')")
	r.requireTablesFault(batch(0, 0), `"relay_marks" has row-level security`)

	db.Exec("CREATE POLICY everything ON relay_marks USING (true)")
	b := batch(0, 4)
	b.Records[0].Envelope = fullEnvelope
	assert.Equal(t, []string{"1"}, r.deliverRest(b), "the policy refuses one row")
	assert.Equal(t, []string{fullEnvelope.ID, "2", "3"}, r.arrived())
	assert.Equal(t, []string{fullRow}, db.Texts("SELECT "+wholeRow+" FROM inbox WHERE key IS NOT NULL"))

	db.Exec("DROP POLICY everything ON relay_marks")
	idle := askAt(4)
	idle.Acked = map[string]uint64{r.sink.receiver: 4}
	r.requireTablesFault(idle, `"relay_marks" has row-level security`) // a hidden mark is not a loss of rows
}

func TestTheSinkWorksThroughAPoolerInTransactionMode(t *testing.T) {
	t.Parallel()
	const state = `SELECT concat_ws(' ', pg_backend_pid(), (SELECT count(*) FROM pg_prepared_statements),
		(SELECT string_agg(setting, ' ') FROM pg_settings WHERE name <> 'application_name'))`
	db := pgtest.New(t)
	db.Exec(inboxSQL + "ALTER TABLE inbox ADD CHECK (id <> '3')")
	pooled := db.Pooled(pgtest.TransactionMode, "default_pool_size = 1")
	pooled.Exec("SET synchronous_commit = off")
	before := pooled.Texts(state)

	first := newRig(t, db, pooled.URL+"&table=inbox")
	second := newRig(t, db, pooled.URL+"&table=inbox")
	require.NoError(t, first.deliver(batch(0, 2)))
	assert.Equal(t, []string{"3"}, second.deliverRest(batch(2, 5)))
	require.NoError(t, first.deliver(batch(5, 6)))
	assert.Equal(t, []string{"0", "1", "2", "4", "5"}, first.arrived())
	assert.Equal(t, before, pooled.Texts(state), "the application finds the connection as it was")
}

func TestAStatementTimeoutMakesBatchesAndStatementsSmaller(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(inboxSQL + marksTableSQL + `CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql
		AS $$ BEGIN PERFORM pg_sleep(0.01); RETURN NEW; END $$;
		CREATE TRIGGER f BEFORE INSERT ON inbox FOR EACH ROW EXECUTE FUNCTION f()`)
	r := newRig(t, db, db.URL+"&table=inbox&statement_timeout=500")
	var failure *transport.SendError
	require.ErrorAs(t, r.deliver(batch(0, 60)), &failure)
	assert.True(t, failure.Shrink, failure)

	// Delivery enlarges its batches again after a success, so a batch of this size must work too.
	require.Eventually(t, func() bool { return r.deliver(batch(0, 60)) == nil }, patience, time.Millisecond)
	assert.Len(t, r.arrived(), 60)
}

func TestRowsAreDeliveredOnlyOnceTheirCommitIsDurableAndConfirmed(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	db := server.New(t)
	restartWith := func(settings ...string) {
		for _, setting := range settings {
			db.Exec("ALTER SYSTEM SET " + setting)
		}
		server.Kill()
		require.NoError(t, server.Up())
	}
	db.Exec(inboxSQL + marksTableSQL)
	restartWith("synchronous_commit = off", "wal_writer_delay = '10s'")
	require.NoError(t, newRig(t, db, db.URL+"&table=inbox").deliver(batch(0, 2)))
	restartWith("synchronous_standby_names = '*'", "client_min_messages = error")
	r := newRig(t, db, db.URL+"&table=inbox")
	require.Equal(t, []string{"0", "1"}, r.arrived(), "the rows outlive a crash")

	// The standby is away. When its wait is cancelled, a commit becomes visible, and so does its mark.
	for _, b := range []*envelope.Batch{batch(2, 4), batch(2, 4), askAt(2)} {
		sent := make(chan error, 1)
		go func() {
			_, err := r.sink.Send(t.Context(), b)
			sent <- err
		}()
		require.Eventually(t, func() bool {
			db.Exec("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
			return len(sent) > 0
		}, patience, 10*time.Millisecond)
		require.ErrorContains(t, <-sent, "standby has not confirmed")
	}
	hasty := openRig(t, db, db.URL+"&table=inbox", 500*time.Millisecond, new(net.Dialer).DialContext)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.ErrorContains(t, hasty.deliver(batch(2, 4)), "a synchronous standby may be away")
	}, patience, time.Millisecond)

	db.StartStandby()
	ack, err := r.sink.Send(t.Context(), askAt(2))
	require.NoError(t, err)
	assert.Equal(t, batch(2, 4).To, ack.Previous)
	assert.Equal(t, []string{"0", "1", "2", "3"}, r.arrived())
}

// askAt returns the empty batch that asks for the mark, from a sender whose cursor is at a position.
func askAt(position uint64) *envelope.Batch {
	return &envelope.Batch{From: position, To: envelope.Mark{Lane: 7, Position: position}}
}

// requireTablesFault requires that a batch fails with a cause, and that no message is blamed.
func (r *rig) requireTablesFault(b *envelope.Batch, cause string) {
	r.t.Helper()
	_, err := r.sink.Send(r.t.Context(), b)
	require.NotErrorAs(r.t, err, new(*sink.Rejection))
	require.ErrorContains(r.t, err, cause)
}
