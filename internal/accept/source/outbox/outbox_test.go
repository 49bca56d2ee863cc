package outbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/connect/postgres"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// A rig is a data directory and the outbox that feeds it.
type rig struct {
	*testing.T
	db     *pgtest.DB
	dir    *storage.Dir
	intake *intake.Intake
	outbox *Outbox
	stop   func()

	failAt atomic.Pointer[string] // a connection breaks instead of writing this text
}

func newDB(t *testing.T) *pgtest.DB {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(postgres.Outbox.Create(postgres.Table{"outbox"}))
	return db
}

func newRig(t *testing.T, db *pgtest.DB) *rig {
	dir, err := storage.Open(storage.Options{
		FS:     vfs.OS{},
		Path:   t.TempDir(),
		Limits: storage.Limits{MaxBytes: 4 << 20},
		Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dir.Close()) })
	r := &rig{T: t, db: db, dir: dir, intake: intake.New(dir, intake.Identity{Name: "shop", ID: "id"}, intake.Hooks{})}
	r.route(intake.Routes{Table: routing.Table{{Destination: "all", Topics: []string{"*"}}}})
	return r
}

func (r *rig) route(routes intake.Routes) {
	require.NoError(r, r.intake.Reroute(routes, func() error { return nil }))
}

type failingConn struct {
	net.Conn
	at *atomic.Pointer[string]
}

func (c failingConn) Write(b []byte) (int, error) {
	if at := c.at.Load(); at != nil && bytes.Contains(b, []byte(*at)) {
		return 0, errors.New("cut")
	}
	return c.Conn.Write(b)
}

func (r *rig) start() *rig {
	target, err := postgres.Parse(r.db.URL + "&table=outbox")
	require.NoError(r, err)
	outbox := New(Options{
		Name: "orders", Target: target, Timeout: time.Minute, RetryEvery: 50 * time.Millisecond,
		Intake: r.intake, Origin: "shop", MessageBytes: 1000, Logger: slog.New(slog.NewTextHandler(r.Output(), nil)),
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return failingConn{conn, &r.failAt}, err
		},
	})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { outbox.Run(ctx) })
	r.outbox = outbox
	r.stop = func() {
		cancel()
		running.Wait()
	}
	r.Cleanup(r.stop)
	return r
}

// insert adds a row for each "topic/id".
func (r *rig) insert(rows ...string) {
	const statement = `INSERT INTO outbox (topic, id, data)
		SELECT split_part(r, '/', 1), split_part(r, '/', 2), 'x' FROM unnest($1::text[]) r`
	r.db.Exec(statement, rows)
}

func (r *rig) await(what string, condition func() bool) {
	r.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(20 * time.Millisecond) {
		require.True(r, time.Now().Before(deadline), "timed out waiting for %s: %+v", what, r.outbox.Status())
	}
}

func (r *rig) awaitState(state string) (s api.Source) {
	r.Helper()
	r.await(state, func() bool { s = r.outbox.Status(); return s.State == state })
	return s
}

// leaves waits until just these ids are in the table.
func (r *rig) leaves(ids ...string) {
	r.Helper()
	r.await(fmt.Sprint("the rows ", ids), func() bool {
		return slices.Equal(ids, r.db.Texts("SELECT coalesce(id, '') FROM outbox ORDER BY seq"))
	})
}

// stored returns the journal's messages, and a line for each dead letter among them.
func (r *rig) stored() (messages []envelope.Envelope, dead []string) {
	for e, err := range r.dir.Messages.Scan(journal.Place{}, r.dir.Messages.Head().Position) {
		require.NoError(r, err)
		messages, err = envelope.Block(bytes.Clone(e.Body)).Unpack(messages)
		require.NoError(r, err)
		reason, cause := routing.DeadOf(e)
		if routing.MetaOf(e).Has(routing.Dead) {
			dead = append(dead, reason+": "+cause)
		}
	}
	return messages, dead
}

func (r *rig) ids() (ids []string) {
	messages, _ := r.stored()
	for _, m := range messages {
		ids = append(ids, m.ID)
	}
	return ids
}

func TestRowsBecomeMessagesInOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.New(t)).start()
	r.await("the table", func() bool {
		return r.db.Texts("SELECT (to_regclass('outbox') IS NOT NULL)::text")[0] == "true"
	})
	r.db.Exec(`INSERT INTO outbox (id, topic, key, content_type, data)
		VALUES ('é''', 'заказы', 'k', 'a/b', '\x00ff'), (NULL, 't', NULL, NULL, '');
		INSERT INTO outbox (topic, data) VALUES ('t', 'x');
		INSERT INTO outbox (id, topic, data) SELECT i, 't', repeat('x', 100)::bytea FROM generate_series(3, 4999) i`)
	r.leaves()

	messages, dead := r.stored()
	require.Len(t, messages, 5000)
	assert.Empty(t, dead)
	assert.WithinDuration(t, time.Now(), messages[0].Time, time.Minute)
	first := envelope.Envelope{
		ID:          "é'",
		Topic:       "заказы",
		Origin:      "shop",
		Time:        messages[0].Time,
		Key:         "k",
		ContentType: "a/b",
		Data:        []byte{0, 255},
	}
	assert.Equal(t, first, messages[0])
	assert.Regexp(t, `^2-[0-9a-f]{16}$`, messages[1].ID)
	assert.Len(t, messages[2].ID, 36)
	for i := 3; i < len(messages); i++ {
		require.Equal(t, fmt.Sprint(i), messages[i].ID)
	}
	r.await("the count", func() bool { return r.outbox.Status().Accepted == 5000 })
}

func TestARowThatCommitsLateIsTaken(t *testing.T) {
	r := newRig(t, newDB(t)).start()
	slow := r.db.Connect()
	_, err := slow.Exec(t.Context(), "BEGIN; INSERT INTO outbox (id, topic, data) VALUES ('late', 't', '')")
	require.NoError(t, err)
	r.insert("t/a", "t/b")
	r.leaves()
	_, err = slow.Exec(t.Context(), "COMMIT")
	require.NoError(t, err)
	r.leaves()
	assert.Equal(t, []string{"a", "b", "late"}, r.ids())
}

func TestAStopBetweenStoringAndDeletingRepeatsAndLosesNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		meanwhile string
		want      []string
	}{
		"the rows are still there": {"SELECT", []string{"a", "b", "c"}},
		"others have their numbers": {
			`TRUNCATE outbox RESTART IDENTITY;
			INSERT INTO outbox (id, topic, data) VALUES ('x', 't', 'x'), ('y', 't', 'x')`,
			[]string{"a", "b", "x", "y", "c"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, newDB(t))
			r.insert("t/a", "t/b")
			r.failAt.Store(new("DELETE"))
			r.start().await("two failures", func() bool { return r.outbox.Status().Failures >= 2 })
			r.stop()
			r.leaves("a", "b")
			r.db.Exec(c.meanwhile)
			r.insert("t/c")
			r.failAt.Store(nil)
			r.start().leaves()
			assert.Equal(t, c.want, r.ids())
		})
	}
}

func TestRowsThatCannotBeDeletedAreStoredOnce(t *testing.T) {
	r := newRig(t, newDB(t))
	r.db.Exec("CREATE RULE keep AS ON DELETE TO outbox DO INSTEAD NOTHING")
	r.insert("t/a")
	r.start().await("three failures", func() bool { return r.outbox.Status().Failures >= 3 })
	assert.Contains(t, r.outbox.Status().Cause, "not deleted")
	assert.Equal(t, []string{"a"}, r.ids())
}

func TestOneRelayReadsAtATime(t *testing.T) {
	first := newRig(t, newDB(t)).start()
	first.insert("t/a")
	first.leaves()
	second := newRig(t, first.db).start()
	second.awaitState("standby")
	first.insert("t/b")
	first.leaves()
	first.stop()
	first.insert("t/c")
	second.leaves()
	assert.Equal(t, []string{"a", "b"}, first.ids())
	assert.Equal(t, []string{"c"}, second.ids())
}

func TestAFullDestinationLeavesItsRowsAndThoseThatMustFollowThem(t *testing.T) {
	r := newRig(t, newDB(t))
	var pending atomic.Uint64
	pending.Store(1000)
	r.route(intake.Routes{
		Table: routing.Table{
			{
				Destination: "full",
				Topics:      []string{"a"},
			},
			{Destination: "shares", Topics: []string{"a", "b"}},
			{Destination: "apart", Topics: []string{"c"}},
		},
		Limits: []*intake.Limit{
			{Destination: "full", MaxBytes: 1000, PayloadBytes: func() (uint64, uint64) { return pending.Load(), 0 }},
		},
	})
	r.insert("b/1", "c/2", "a/3", "b/4", "c/5", "a/6", "c/7")
	r.start().leaves("3", "4", "6")
	assert.Contains(t, r.awaitState("waiting").Cause, "max_pending_bytes")
	pending.Store(0)
	r.leaves()
	r.awaitState("ready")
	assert.Equal(t, []string{"1", "2", "5", "7", "3", "4", "6"}, r.ids())
}

func TestBadRowsHoldUpNoOthers(t *testing.T) {
	r := newRig(t, newDB(t))
	r.db.Exec(`INSERT INTO outbox (id, topic, key, data) VALUES
		('a', 'no spaces', 'k', 'x'), (E'b\n', 't', repeat('é', 9000), 'x'),
		('large', 't', NULL, repeat('x', 1001)::bytea),
		('huge', 't', NULL, repeat('x', 33554433)::bytea), ('good', 't', NULL, 'x')`)
	r.start().leaves("huge")
	r.await("the cause", func() bool { return strings.Contains(r.outbox.Status().Cause, "seq 4 is too large") })

	messages, dead := r.stored()
	require.Len(t, messages, 4)
	for _, m := range messages {
		require.NoError(t, m.Validate())
	}
	assert.Equal(t, []string{invalidTopic, "a", "k"}, []string{messages[0].Topic, messages[0].ID, messages[0].Key})
	assert.Equal(t, []envelope.Header{{Name: "relay-meta-invalid-topic", Value: `"no spaces"`}}, messages[0].Headers)
	assert.Len(t, messages[2].Data, 1001)
	require.Len(t, dead, 3)
	assert.Contains(t, dead[0], `refused: the row with seq 1 is not a valid message: topic "no spaces"`)
	assert.Contains(t, dead[2], "too_large: ")
}

func TestATableOfTheWrongShapeIsNamed(t *testing.T) {
	r := newRig(t, newDB(t))
	r.db.Exec("ALTER TABLE outbox DROP CONSTRAINT outbox_pkey, DROP key, ALTER data TYPE jsonb USING NULL")
	s := r.start().awaitState("backoff")
	for _, want := range []string{
		`"seq" must be the primary key`,
		`"key" (text) is missing`,
		`"data" is jsonb, and must be bytea`,
	} {
		assert.Contains(t, s.Cause, want)
	}
	assert.NotContains(t, fmt.Sprint(s), pgtest.Password)
	r.db.Exec("DROP TABLE outbox")
	r.awaitState("ready")
}

func TestACheckpointIsSmallAndReadsBack(t *testing.T) {
	c := checkpoint{accepted: 7, digest: 1 << 63, seqs: []int64{-3, -2, 5, 1 << 40}}
	for seq := range int64(5000) {
		c.seqs = append(c.seqs, 1<<41+seq)
	}
	assert.Equal(t, c, decodeCheckpoint(c.encode()))
	assert.Less(t, len(c.encode()), 40)
	assert.Zero(t, decodeCheckpoint(nil))
}
