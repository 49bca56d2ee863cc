package node_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/connect/postgres"
	"github.com/relay/relay/internal/node"
	"github.com/relay/relay/internal/testkit/pgtest"
)

// An outboxTable is a Postgres outbox table with relay's default columns.
type outboxTable struct {
	*pgtest.DB
	t *testing.T
}

func newOutbox(t *testing.T) outboxTable {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(postgres.Outbox.Create(postgres.Table{"outbox"}))
	return outboxTable{db, t}
}

// config returns the config of a node that reads the table. Its timeout is long, because a node that starts sends its
// old copies once the timeout has passed.
func (o outboxTable) config(destinations string, args ...any) string {
	const format = quick + "name: shop\nsources: [{postgres: '%s&table=outbox', timeout: 1m}]\ndestinations: [%s]\n"
	return fmt.Sprintf(format, o.URL, fmt.Sprintf(destinations, args...))
}

// startReader starts a node that reads the table.
func (o outboxTable) startReader(destinations string, args ...any) *relay {
	return start(o.t, "%s", o.config(destinations, args...))
}

// insert adds a row to the outbox for each id. All the rows have the same key.
func (o outboxTable) insert(ids ...string) {
	o.Exec("INSERT INTO outbox (id, topic, key, data) SELECT unnest($1::text[]), 'orders', 'k', 'x'", ids)
}

func (o outboxTable) ids() []string { return o.Texts("SELECT id FROM outbox ORDER BY seq") }

// awaitRows waits until the table has exactly the rows with the given ids.
func (o outboxTable) awaitRows(ids ...string) {
	o.t.Helper()
	what := func() string { return fmt.Sprint("the rows ", ids, ", and not ", o.ids()) }
	eventually(o.t, what, func() bool { return slices.Equal(ids, o.ids()) })
}

// restart stops a node, waits until Postgres has released the node's lock on the table, and starts the node again.
// Without the wait, the node could mistake its earlier lock for another relay's lock, and read its rows again.
func (o outboxTable) restart(r *relay) {
	r.stop()
	o.awaitUnlocked()
	r.start()
}

func (o outboxTable) awaitUnlocked() {
	id := int64(xxhash.Sum64String(`relay "` + o.Schema + `"."outbox"`))
	eventually(o.t, func() string { return "the lock to be free" }, func() bool {
		return o.Texts("SELECT pg_try_advisory_xact_lock($1)::text", id)[0] == "true"
	})
}

func (r *relay) awaitSource(what string, condition func(api.Source) bool) api.Source {
	r.t.Helper()
	return r.await(what, func(s api.Status) bool { return len(s.Sources) > 0 && condition(s.Sources[0]) }).Sources[0]
}

func (r *relay) awaitUnsettled(n uint64) {
	r.t.Helper()
	r.awaitSource(fmt.Sprint(n, " unsettled rows"), func(s api.Source) bool { return s.Unsettled == n })
}

func (r *relay) awaitSourceCause(text string) api.Source {
	r.t.Helper()
	return r.awaitSource(text, func(s api.Source) bool { return strings.Contains(s.Cause, text) })
}

func TestAnOutboxOutlivesItsRelaysDisk(t *testing.T) {
	table := newOutbox(t)
	partner := newApp(t, always(http.StatusServiceUnavailable))
	r := table.startReader("{sink: %q}", partner.URL)
	table.insert("a", "b", "c")
	r.awaitUnsettled(3)
	partner.awaitCalled(t, 1)
	r.wipe()

	r.start()
	partner.set(always(http.StatusOK))
	table.awaitRows()
	assert.Equal(t, []string{"a", "b", "c"}, slices.Compact(partner.got()))
	r.awaitUnsettled(0)
}

func TestARestartTakesNoRowOfAnOutboxTwice(t *testing.T) {
	table := newOutbox(t)
	r := table.startReader("{sink: 'file://$DIR/inbox', %s}", gated)
	table.insert("a", "b")
	r.awaitUnsettled(2)
	table.restart(r)
	table.insert("c")
	r.awaitUnsettled(3)
	assert.Equal(t, []string{"a", "b", "c"}, table.ids())

	r.touch("open")
	table.awaitRows()
	assert.Equal(t, []string{"a", "b", "c"}, r.ids("inbox"))
	assert.EqualValues(t, 3, r.status().Sources[0].Accepted)
}

func TestAStandbyTakesAnOutboxOverInOrder(t *testing.T) {
	table := newOutbox(t)
	partner := newApp(t, always(http.StatusOK))
	old := table.startReader("{sink: %q, %s}", partner.URL, gated)
	table.insert("create")
	old.awaitUnsettled(1)
	next := table.startReader("{sink: %q}", partner.URL)
	next.awaitSource("standby", func(s api.Source) bool { return s.State == "standby" })

	old.stop()
	table.insert("cancel")
	table.awaitRows()
	old.touch("open")
	old.start()
	old.drain()
	assert.Equal(t, []string{"create", "cancel"}, partner.got(), "the old relay repeats nothing")
}

func TestADeadLetterKeepsItsRowInTheOutbox(t *testing.T) {
	table := newOutbox(t)
	partner := newApp(t, failing("bad", http.StatusUnprocessableEntity))
	r := table.startReader("{sink: %q}", partner.URL)
	table.Exec(`INSERT INTO outbox (id, topic, data) VALUES
		('good', 't', ''), ('bad1', 't', ''), ('bad2', 't', ''), ('invalid', 'no * here', ''), ('last', 't', '')`)
	r.awaitDead(3)
	table.awaitRows("bad1", "bad2", "invalid")
	r.awaitUnsettled(3)

	r.run(r.DiscardDead, api.Filter{ID: "bad1"})
	r.run(r.DiscardDead, api.Filter{ID: "invalid"})
	table.awaitRows("bad2")
	partner.set(always(http.StatusOK))
	r.run(r.ReplayDead, api.Filter{ID: "bad2"})
	table.awaitRows()
	assert.ElementsMatch(t, []string{"good", "last", "bad2"}, partner.got())
}

func TestAnUpdateMendsABadRowOfTheOutbox(t *testing.T) {
	table := newOutbox(t)
	r := table.startReader("{sink: 'file://$DIR/inbox'}")
	table.Exec("INSERT INTO outbox (id, topic, data) VALUES ('a', 'no * here', '')")
	r.awaitDead(1)
	table.Exec("UPDATE outbox SET topic = 'orders'")
	table.awaitRows()
	r.awaitDead(0)
	assert.Equal(t, []string{"a"}, r.ids("inbox"))
}

func TestAnOutboxKeepsARowUntilTheFarEndDeliversIt(t *testing.T) {
	table := newOutbox(t)
	hq := reserve(t).startOn(inbox, gated)
	shop := table.startReader("{name: hq, to: %q}, {name: copy, sink: 'file://$DIR/copy'}", hq.url())
	table.insert("a", "b")
	shop.awaitForwarded(2)
	shop.drain()
	assert.Equal(t, []string{"a", "b"}, table.ids())

	// Replace the shop's data directory. The shop then sends the rows again. Head office sees those copies as
	// duplicates, and settles them only when it has settled the first copies.
	shop.wipe()
	shop.start()
	shop.awaitForwarded(2)
	assert.Equal(t, []string{"a", "b"}, table.ids())
	hq.touch("open")
	table.awaitRows()
	assert.Equal(t, []string{"a", "b"}, hq.ids("inbox"))
}

func TestARowThatCommitsLateLeavesTheOutboxToo(t *testing.T) {
	table := newOutbox(t)
	r := table.startReader("{sink: 'file://$DIR/inbox'}")
	slow := table.Connect()
	_, err := slow.Exec(t.Context(), "BEGIN; INSERT INTO outbox (id, topic, data) VALUES ('late', 't', '')")
	require.NoError(t, err)
	table.insert("a", "b")
	table.awaitRows()
	_, err = slow.Exec(t.Context(), "COMMIT")
	require.NoError(t, err)
	table.awaitRows()
	assert.Equal(t, []string{"a", "b", "late"}, r.ids("inbox"))
}

func TestALockedRowHoldsUpNoOtherRowOfTheOutbox(t *testing.T) {
	table := newOutbox(t)
	table.insert("locked")
	app := table.Connect()
	_, err := app.Exec(t.Context(), "BEGIN; SELECT FROM outbox FOR UPDATE")
	require.NoError(t, err)
	r := table.startReader("{sink: 'file://$DIR/inbox'}")
	table.insert("a")
	table.awaitRows("locked")
	table.insert("b")
	table.awaitRows("locked")
	_, err = app.Exec(t.Context(), "COMMIT")
	require.NoError(t, err)
	table.awaitRows()
	assert.Equal(t, []string{"locked", "a", "b"}, r.ids("inbox"))
}

func TestNewRowsWithOldNumbersStayInTheOutboxUntilTheyAreSent(t *testing.T) {
	table := newOutbox(t)
	r := table.startReader("{sink: 'file://$DIR/inbox', %s}", gated)
	table.insert("a", "b")
	r.awaitUnsettled(2)
	table.Exec(`TRUNCATE outbox RESTART IDENTITY;
		INSERT INTO outbox (id, topic, data) VALUES ('x', 't', ''), ('y', 't', ''), ('z', 't', '')`)
	r.touch("open")
	table.awaitRows()
	assert.Subset(t, r.ids("inbox"), []string{"x", "y", "z"})
}

func TestStatusNamesWhatHidesOrKeepsTheRowsOfAnOutbox(t *testing.T) {
	table := newOutbox(t)
	table.Exec(fmt.Sprintf(`CREATE ROLE %[1]s LOGIN PASSWORD '%[2]s'; GRANT USAGE ON SCHEMA %[1]s TO %[1]s;
		GRANT SELECT, DELETE ON outbox TO %[1]s; ALTER TABLE outbox ENABLE ROW LEVEL SECURITY`,
		table.Schema, pgtest.Password))
	table.insert("a", "hidden")
	config := strings.Replace(table.config("{sink: 'file://$DIR/inbox'}"), "//relay:", "//"+table.Schema+":", 1)
	r := start(t, "%s", config)
	assert.Equal(t, "backoff", r.awaitSourceCause("row-level security hides every row").State)

	table.Exec("CREATE POLICY sees ON outbox FOR SELECT USING (id <> 'hidden')")
	r.awaitSourceCause("not deleted by relay's DELETE")
	table.Exec("CREATE POLICY deletes ON outbox FOR DELETE USING (true)")
	table.awaitRows("hidden")
	r.awaitSourceCause(`sees only the rows that policy "sees" allows`)
	assert.Equal(t, []string{"a"}, r.ids("inbox"))
}

func TestOnlyANewDirectoryWithAnOutboxNeedsAName(t *testing.T) {
	table := newOutbox(t)
	unnamed := strings.Replace(table.config("{sink: 'file://$DIR/inbox'}"), "name: shop\n", "", 1)
	r := prepare(t, unsynced{})
	r.write("%s", unnamed)
	for range 2 { // try twice; the first failure must not leave a directory that the second try would accept
		_, err := r.openWhenFree()
		require.ErrorIs(t, err, node.ErrConfig)
		require.ErrorContains(t, err, "set `name`")
	}

	r.startOn(inbox, "")
	r.stop()
	r.startOn("%s", unnamed)
	table.insert("a")
	table.awaitRows()
}

func TestAnOutboxKeepsItsRowsWhileItsNodeIsFull(t *testing.T) {
	db := newOutbox(t)
	db.Exec(`INSERT INTO outbox (id, topic, data)
		SELECT 'm' || n, 't',
			(SELECT string_agg(sha512((n || '/' || part)::bytea), '') FROM generate_series(1, 64) part)
		FROM generate_series(0, 599) n`)
	hq := reserve(t)
	const config = quick + `name: shop
storage: {max_bytes: 1MiB}
destinations: [{to: %q}]
sources: [{name: orders, postgres: '%s&table=outbox'}]`
	shop := start(t, config, hq.url(), db.URL)
	full := shop.awaitFirst("a full node", func(d api.Destination) bool { return d.Full != "" })
	assert.Less(t, full.Pending, uint64(300))
	db.restart(shop)

	hq.startOn(inbox, "")
	shop.awaitCounts(0, 600, 0)
	ids, _ := series("m", 600)
	assert.Equal(t, ids, hq.ids("inbox"))
	db.awaitRows()
}
