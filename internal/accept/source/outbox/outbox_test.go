package outbox

import (
	"context"
	"flag"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/connect/postgres"
	"github.com/relay/relay/internal/testkit/pgtest"
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so run several at once. More would use up the server's connections.
	_ = flag.Set("test.parallel", "6")
	pgtest.Main(m)
}

const patience = time.Minute

var standardTable = postgres.Outbox.Create(postgres.Table{"outbox"})

// A rig is a Postgres table named outbox for a test, and a user who has only the privileges that the manual asks for.
type rig struct {
	*testing.T
	db     *pgtest.DB
	admin  *pgx.Conn
	user   string
	url    string       // the URL with which relay connects to the database
	writes atomic.Int64 // how often relay has written to a connection
	note   []byte       // the source's note in the data directory
}

func (r *rig) Load() []byte { return r.note }

func (r *rig) Save(note []byte) error {
	r.note = note
	return nil
}

// newRig sets up an outbox table for a test. create is the SQL that makes the table.
func newRig(t *testing.T, create string) *rig {
	t.Parallel()
	return rigOn(t, pgtest.New(t), create)
}

func rigOn(t *testing.T, db *pgtest.DB, create string) *rig {
	r := &rig{T: t, db: db, admin: db.Connect(), user: db.Schema + "_user"}
	r.exec(create)
	r.exec(fmt.Sprintf(`CREATE ROLE %[1]s LOGIN PASSWORD '%[2]s'; GRANT USAGE ON SCHEMA %[3]s TO %[1]s;
		GRANT SELECT, DELETE ON outbox TO %[1]s`, r.user, pgtest.Password, db.Schema))
	r.goVia(db)
	return r
}

// goVia makes relay connect through db, which may be a pooler.
func (r *rig) goVia(db *pgtest.DB) { r.url = strings.Replace(db.URL, "//relay:", "//"+r.user+":", 1) }

func (r *rig) exec(sql string) {
	r.Helper()
	_, err := r.admin.Exec(r.Context(), sql)
	require.NoError(r, err, sql)
}

// begin runs SQL in a transaction of the application, which stays open until the returned function commits it.
func (r *rig) begin(sql string) (commit func()) {
	r.Helper()
	conn := r.db.Connect()
	_, err := conn.Exec(r.Context(), "BEGIN; "+sql)
	require.NoError(r, err)
	return func() {
		_, err := conn.Exec(r.Context(), "COMMIT")
		require.NoError(r, err)
	}
}

// fill adds n rows to the outbox table.
func (r *rig) fill(n int) {
	r.exec(fmt.Sprintf("INSERT INTO outbox (topic, data) SELECT 't', 'x' FROM generate_series(1, %d)", n))
}

// left returns the sequence number of each row that is still in the outbox table.
func (r *rig) left() []int64 {
	rows, _ := r.admin.Query(r.Context(), "SELECT seq FROM outbox ORDER BY seq")
	seqs, err := pgx.CollectRows(rows, pgx.RowTo[int64])
	require.NoError(r, err)
	return seqs
}

type countedConn struct {
	net.Conn
	writes *atomic.Int64
}

func (c countedConn) Write(b []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(b)
}

func (r *rig) open(changes ...func(*Options)) *Outbox {
	target, err := postgres.Parse(r.url + "&table=outbox")
	require.NoError(r, err)
	opts := Options{Target: target, Timeout: patience, Silence: 10 * patience, MessageBytes: 1000, Note: r}
	opts.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return countedConn{conn, &r.writes}, err
	}
	for _, change := range changes {
		change(&opts)
	}
	o := New(opts)
	r.Cleanup(o.Close)
	return o
}

func withColumns(columns Columns) func(*Options) { return func(o *Options) { o.Columns = columns } }

// locked returns a connection to the outbox table that has taken the table's lock.
func (r *rig) locked(changes ...func(*Options)) *Outbox {
	r.Helper()
	o := r.open(changes...)
	r.await(func(c *assert.CollectT) { assert.NoError(c, o.Lock(r.Context())) })
	return o
}

func (r *rig) await(check func(*assert.CollectT)) {
	r.Helper()
	require.EventuallyWithT(r, check, patience, 20*time.Millisecond)
}

var everything = source.Query{Ranges: []source.Range{source.Everything}, Limit: 100_000, Sums: true}

func (r *rig) list(o *Outbox, q source.Query) source.Listing {
	r.Helper()
	listing, err := o.List(r.Context(), q)
	require.NoError(r, err)
	return listing
}

// refs returns the sequence number and the hash of every row in the outbox table.
func (r *rig) refs(o *Outbox) (refs []source.Ref) {
	r.Helper()
	for _, head := range r.list(o, everything).Heads {
		refs = append(refs, head.Ref)
	}
	return refs
}

func seqsOf(refs []source.Ref) (seqs []int64) {
	for _, ref := range refs {
		seqs = append(seqs, ref.Seq)
	}
	return seqs
}

// items reads every row of the outbox table. It checks that each message is valid, and that listing and reading a row
// give the same hash.
func (r *rig) items(o *Outbox) (all []source.Item) {
	r.Helper()
	refs := r.refs(o)
	for seqs := seqsOf(refs); len(seqs) > 0; {
		items, done, err := o.Read(r.Context(), seqs, 1<<20)
		require.NoError(r, err)
		all = append(all, items...)
		seqs = seqs[done:]
	}
	require.Len(r, all, len(refs))
	for i, item := range all {
		require.Equal(r, refs[i], item.Ref)
		if !item.Oversized {
			require.NoError(r, validate(item.Message))
		}
	}
	return all
}

// delete deletes rows of the outbox table. It returns the sequence numbers of the rows that stayed because they are
// locked.
func (r *rig) delete(o *Outbox, refs []source.Ref) []int64 {
	r.Helper()
	busy, err := o.Delete(r.Context(), refs)
	require.NoError(r, err)
	return seqsOf(busy)
}

// drain reads and deletes every row of the outbox table.
func (r *rig) drain(o *Outbox) []source.Item {
	r.Helper()
	items := r.items(o)
	r.await(func(c *assert.CollectT) {
		_, err := o.Delete(r.Context(), r.refs(o))
		assert.NoError(c, err)
		assert.Empty(c, r.left())
	})
	return items
}

func TestAnIdlePollIsOneRoundTrip(t *testing.T) {
	r := newRig(t, standardTable)
	o := r.locked()
	r.await(func(c *assert.CollectT) { // try again if needed: now and then, a poll also reads the table's definition
		before := r.writes.Load()
		r.list(o, everything)
		assert.EqualValues(c, 1, r.writes.Load()-before)
	})
}

func TestIdlePollsUndoTheSmallBatchesThatTimeoutsCaused(t *testing.T) {
	r := newRig(t, standardTable)
	o := r.locked()
	o.listSize = maxRows / 8
	for range 40 {
		r.list(o, source.Query{Ranges: everything.Ranges, Limit: 2 * maxRows})
	}
	assert.EqualValues(t, maxRows, o.listSize)
}

func TestAWriterThatBeganAfterTheLatestCommitIsCounted(t *testing.T) {
	t.Parallel()
	// Use a separate Postgres server, because the transactions of other tests would hide the fault.
	r := rigOn(t, pgtest.Start(t).New(t), standardTable)
	o := r.locked()
	commitFirst := r.begin("SELECT pg_current_xact_id()")
	commitSecond := r.begin("INSERT INTO outbox (topic, data) VALUES ('late', '')")
	commitFirst()

	during := r.list(o, everything)
	assert.Empty(t, during.Heads)
	assert.Less(t, during.OldestWriter, during.NextWriter)
	commitSecond()
	r.await(func(c *assert.CollectT) {
		assert.GreaterOrEqual(c, r.list(o, everything).OldestWriter, during.NextWriter)
	})
	assert.Len(t, r.refs(o), 1)
}

func TestStatementsUseTheIndexAfterAnEmptyTableWasAnalyzed(t *testing.T) {
	r := newRig(t, standardTable)
	r.fill(500)
	r.exec("DELETE FROM outbox")
	r.exec("VACUUM ANALYZE outbox")
	r.fill(5000)
	o := r.locked()

	table := o.reader.table
	for _, s := range []*statement{
		plain(table.listWithSums, "{600,900,2000}", "{601,900,9000}", "8192"),
		plain(table.read.forList, "{600,900,2000}", "1000"),
		plain(table.read.forRange, "{600,601,602}", "1000"),
		plain(table.find.forList, "{600,900,2000}", "{1,2,3}"),
		plain(table.find.forRange, "{600,601,602}", "{1,2,3}"),
		plain(table.deleteUnlocked.forList, "{600,900,2000}", "{1,2,3}"),
		plain(table.deleteUnlocked.forRange, "{600,601,602}", "{1,2,3}"),
	} {
		var plan string
		s.sql = "EXPLAIN " + s.sql
		s.onRow = func(values [][]byte) { plan += string(values[0]) + "\n" }
		require.NoError(t, o.reader.transact(t.Context(), s))
		assert.Contains(t, plan, "Index Cond")
		assert.NotRegexp(t, "Seq Scan|Bitmap|Sort|Join", plan)
	}
}

func TestReadGivesOnlyTheRowsThatWereAskedFor(t *testing.T) {
	r := newRig(t, standardTable)
	r.fill(5)
	o := r.locked()
	for _, seqs := range [][]int64{{3}, {2, 3, 4}, {2, 4}, {1, 2, 5}} {
		items, _, err := o.Read(t.Context(), seqs, 1000)
		require.NoError(t, err)
		var got []int64
		for _, item := range items {
			got = append(got, item.Seq)
		}
		assert.Equal(t, seqs, got)
	}
}

func TestReadStopsAtItsBytes(t *testing.T) {
	r := newRig(t, standardTable)
	r.exec(`INSERT INTO outbox (topic, data) SELECT 't', repeat('x', 100)::bytea FROM generate_series(1, 9);
		DELETE FROM outbox WHERE seq IN (2, 9)`)
	o := r.locked()
	items, done, err := o.Read(t.Context(), []int64{1, 2, 3, 4, 5, 6}, 250)
	require.NoError(t, err)
	assert.Len(t, items, 3)
	assert.Equal(t, 4, done)

	items, done, err = o.Read(t.Context(), []int64{8, 9}, 250)
	require.NoError(t, err)
	assert.Len(t, items, 1)
	assert.Equal(t, 2, done)
}

func TestStatementTimeoutShrinksEveryBatch(t *testing.T) {
	r := newRig(t, standardTable+`ALTER TABLE outbox ENABLE ROW LEVEL SECURITY;
		CREATE POLICY slow ON outbox USING (pg_sleep(0.01) IS NOT NULL)`)
	r.exec("ALTER ROLE " + r.user + " SET statement_timeout = '500ms'")
	r.fill(60)
	o := r.locked()

	// On a busy machine even a statement on one row may time out, so each step may need another try.
	var refs []source.Ref
	r.await(func(c *assert.CollectT) {
		defer o.Unlock()
		require.NoError(c, o.Lock(t.Context()))
		listing, err := o.List(t.Context(), source.Query{Ranges: everything.Ranges, Limit: 100})
		require.NoError(c, err)
		require.Len(c, listing.Heads, 60)
		refs = nil
		for seqs := r.left(); len(seqs) > 0; {
			items, done, err := o.Read(t.Context(), seqs, 1<<20)
			require.NoError(c, err)
			for _, item := range items {
				refs = append(refs, item.Ref)
			}
			seqs = seqs[done:]
		}
	})
	r.await(func(c *assert.CollectT) {
		_, err := o.Delete(t.Context(), refs)
		assert.NoError(c, err)
		assert.Empty(c, r.left())
	})
}

func TestARowIsNotSeenUntilASynchronousStandbyHasIt(t *testing.T) {
	t.Parallel()
	r := rigOn(t, pgtest.Start(t).New(t), standardTable)
	o := r.locked()
	setStandby := func(name string) {
		r.exec("ALTER SYSTEM SET synchronous_standby_names = '" + name + "'")
		r.exec("SELECT pg_reload_conf()")
	}
	setStandby("away")

	// The changed Postgres setting, which makes commits wait, takes effect a little later. So insert rows until a
	// commit waits.
	app := r.db.Connect()
	ended := make(chan error, 1)
	for waiting := false; !waiting; {
		before := len(r.left())
		go func() {
			_, err := app.Exec(t.Context(), "INSERT INTO outbox (topic, data) VALUES ('t', '')")
			ended <- err
		}()
		r.await(func(c *assert.CollectT) {
			waiting = r.db.Texts("SELECT 'x' FROM pg_stat_activity WHERE wait_event = 'SyncRep'") != nil
			assert.True(c, waiting || len(ended) > 0)
		})
		if waiting {
			assert.Len(t, r.refs(o), before)
			setStandby("")
		}
		require.NoError(t, <-ended)
		assert.Len(t, r.refs(o), before+1)
	}
}
