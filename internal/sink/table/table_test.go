package table

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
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

func TestMain(m *testing.M) { pgtest.Main(m) }

var inboxSQL = postgres.Inbox.Create(postgres.Table{"inbox"})

const (
	password = "s3cret-word"
	patience = time.Minute
)

// A rig is a table sink and its database. A message's id is its position.
type rig struct {
	t      *testing.T
	db     *pgtest.DB
	target *postgres.Target
	sink   *Sink
}

func newRig(t *testing.T, db *pgtest.DB, url string) *rig {
	return openRig(t, db, url, patience, new(net.Dialer).DialContext)
}

func openRig(t *testing.T, db *pgtest.DB, url string, timeout time.Duration, dial transport.DialFunc) *rig {
	target, err := postgres.Parse(url)
	require.NoError(t, err)
	s := New(target, dial, timeout, 0)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return &rig{t: t, db: db, target: target, sink: s}
}

// batch returns the records from one position up to another.
func batch(from, to int) *envelope.Batch {
	b := &envelope.Batch{From: uint64(from), Sender: "o"}
	for i := from; i < to; i++ {
		e := envelope.Envelope{ID: strconv.Itoa(i), Topic: "t", Origin: "o", Time: time.Now(), Data: []byte("x")}
		b.To = envelope.Mark{Lane: 7, Position: uint64(i + 1), Hash: ^uint64(i + 1)}
		b.Records = append(b.Records, envelope.Record{Envelope: e, Mark: b.To})
	}
	return b
}

func (r *rig) deliver(b *envelope.Batch) error {
	ack, err := r.sink.Send(r.t.Context(), b)
	assert.Equal(r.t, err == nil, ack.Taken)
	return err
}

// deliverRest sends a batch until it is taken, each time without the record that was rejected. It returns the ids of
// the rejected records.
func (r *rig) deliverRest(b *envelope.Batch) (rejected []string) {
	r.t.Helper()
	for {
		err := r.deliver(b)
		rejection, ok := errors.AsType[*sink.Rejection](err)
		if !ok {
			require.NoError(r.t, err)
			return rejected
		}
		rejected = append(rejected, b.Records[rejection.Index].ID)
		b.Records = slices.Delete(b.Records, rejection.Index, rejection.Index+1)
	}
}

// arrived returns the ids of the table's rows, in order.
func (r *rig) arrived() []string {
	return r.db.Texts("SELECT id FROM " + r.target.Table.SQL() + " ORDER BY seq")
}

// fullEnvelope has a value for every column. fullRow is what the expression wholeRow gives for its row.
var fullEnvelope = envelope.Envelope{
	ID:          "é'\\N",
	Topic:       "заказы",
	Origin:      "o",
	Time:        time.UnixMilli(1798761600123),
	Key:         "k",
	ContentType: "a/b",
	Data:        []byte("\x00\\.\n\xff"),
	Query:       "a=1",
	Headers:     []envelope.Header{{Name: "relay-meta-x", Value: "y"}},
}

const (
	wholeRow = "concat_ws('|', id, topic, origin, extract(epoch FROM time)::numeric(16, 6), key, content_type, " +
		"encode(data, 'hex'), fields)"
	fullRow = `é'\N|заказы|o|1798761600.123000|k|a/b|005c2e0aff|{"meta": {"x": "y"}, "query": "a=1"}`
)

func TestTableIsMadeAndKeepsEveryField(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	const name = `In"; DROP TABLE x; -- %s`
	r := newRig(t, db, db.URL+"&table="+url.PathEscape(db.Schema)+"."+url.QueryEscape(name))
	b := batch(0, 3)
	b.Records[0].Envelope = fullEnvelope
	b.Records[1].Data = nil
	b.Records[2].Data = bytes.Repeat([]byte{7}, 300_000)
	require.NoError(t, r.deliver(b))

	from := " FROM " + postgres.Table{name}.SQL()
	assert.Equal(t, []string{fullRow}, db.Texts("SELECT "+wholeRow+from+" WHERE seq = 1"))

	const withNulls = " WHERE num_nulls(key, content_type, fields) = 3 ORDER BY seq"
	assert.Equal(t, []string{"0", "300000"}, db.Texts("SELECT length(data)::text"+from+withNulls))
}

func TestTableRejectsOnlyTheRowsThatItRefuses(t *testing.T) {
	t.Parallel()
	const bad = "('0', '17', '18', '99')"
	for name, rule := range map[string]string{
		"check": "ALTER TABLE inbox ADD CHECK (id NOT IN " + bad + ")",
		"deferred foreign key": `CREATE TABLE known (id text PRIMARY KEY);
			INSERT INTO known SELECT i FROM generate_series(0, 99) i WHERE i::text NOT IN ` + bad + `;
			ALTER TABLE inbox ADD FOREIGN KEY (id) REFERENCES known DEFERRABLE INITIALLY DEFERRED`,
		"trigger": `CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql
			AS $$ BEGIN IF NEW.id IN ` + bad + ` THEN RAISE 'no'; END IF; RETURN NEW; END $$;
			CREATE TRIGGER f AFTER INSERT ON inbox FOR EACH ROW EXECUTE FUNCTION f()`,
	} {
		t.Run(name, func(t *testing.T) {
			db := pgtest.New(t)
			db.Exec(inboxSQL + rule)
			r := newRig(t, db, db.URL+"&table=inbox")
			assert.Equal(t, []string{"0", "17", "18", "99"}, r.deliverRest(batch(0, 100)))
			assert.Len(t, r.arrived(), 96)
			last, _ := strconv.Atoi(db.Texts("SELECT max(seq)::text FROM inbox")[0])
			assert.Less(t, last, 450, "one search finds them all")
		})
	}
}

func TestAnErrorThatLooksLikeASequencesIsStillTheRows(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(inboxSQL + `CREATE UNIQUE INDEX ON inbox (id) INCLUDE (seq);
		CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql
		AS $$ BEGIN PERFORM NEW.id::bigint::integer; RETURN NEW; END $$;
		CREATE TRIGGER f BEFORE INSERT ON inbox FOR EACH ROW EXECUTE FUNCTION f()`)
	r := newRig(t, db, db.URL+"&table=inbox")
	b := batch(0, 4)
	b.Records[1].ID = "0"
	b.Records[2].ID = "3000000000"
	assert.Equal(t, []string{"0", "3000000000"}, r.deliverRest(b))
	assert.Equal(t, []string{"0", "3"}, r.arrived())
}

func TestTableOfTheWrongShapeIsNoRowsFault(t *testing.T) {
	t.Parallel()
	for change, want := range map[string]string{
		"DROP topic":                      `column "topic"`,
		"ALTER data TYPE uuid USING NULL": `column "data" is uuid, and must be bytea`,
		"ADD customer int NOT NULL":       `column "customer"`,
		"ALTER time TYPE date":            `column "time" is date`,
	} {
		db := pgtest.New(t)
		r := newRig(t, db, db.URL+"&table=inbox")
		require.NoError(t, r.sink.Check(t.Context()))
		db.Exec("ALTER TABLE inbox " + change)
		var err error
		for range 2 { // on the old connection, and on a new one
			err = r.deliver(batch(0, 2))
			require.Error(t, err)
			assert.NotErrorAs(t, err, new(*sink.Rejection))
		}
		assert.ErrorContains(t, err, want)
	}
}

func TestTableNeedsOnlyItsColumnsAndItsRights(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	user := db.Schema
	db.Exec("CREATE USER " + user + " PASSWORD '" + password + "'; GRANT USAGE ON SCHEMA " + db.Schema + " TO " + user)
	url := strings.Replace(db.URL, "relay:", user+":", 1) + "&table=inbox"
	r := newRig(t, db, url)
	require.ErrorContains(t, r.deliver(batch(0, 2)), "`relay schema inbox`")

	db.Exec(inboxSQL + marksTableSQL)
	db.Exec("ALTER TABLE inbox DROP fields, ALTER id TYPE varchar(9)")
	db.Exec("GRANT INSERT ON inbox TO " + user + "; GRANT SELECT, INSERT, UPDATE ON relay_marks TO " + user)
	require.NoError(t, r.deliver(batch(0, 2)))
	require.Equal(t, []string{"0", "1"}, r.arrived())

	err := newRig(t, db, strings.Replace(url, password, password+"2", 1)).deliver(batch(0, 1))
	require.ErrorContains(t, err, "password authentication failed")
	assert.NotContains(t, err.Error(), password)
}

// A vanishingConn goes silent in the middle of a COPY, and the server never learns that it has closed.
type vanishingConn struct {
	net.Conn
	gone atomic.Bool
}

func (c *vanishingConn) Close() error { return c.SetDeadline(time.Now()) }

func (c *vanishingConn) Write(b []byte) (int, error) {
	if bytes.Contains(b, []byte("PGCOPY")) || c.gone.Load() {
		c.gone.Store(true)
		return len(b), nil
	}
	return c.Conn.Write(b)
}

func TestTableIsNotLockedOutByItsLostConnection(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	var lost atomic.Pointer[vanishingConn]
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if first := lost.Load(); err != nil || first != nil && first.gone.Load() {
			return vanishingCancel{conn}, err
		}
		t.Cleanup(func() { _ = conn.Close() })
		lost.Store(&vanishingConn{Conn: conn})
		return lost.Load(), nil
	}
	r := openRig(t, db, db.URL+"&table=inbox", time.Second, dial)
	err := r.deliver(batch(0, 2))
	require.ErrorIs(t, err, postgres.ErrTimeout)

	// On a busy machine a later send may time out too, even after its commit. The next send then finds the rows there.
	require.Eventually(t, func() bool {
		_, err := r.sink.Send(t.Context(), batch(0, 2))
		return err == nil
	}, patience, time.Millisecond)
	require.Equal(t, []string{"0", "1"}, r.arrived())
}

// A vanishingCancel loses a request to cancel a statement, as a link that is down would.
type vanishingCancel struct{ net.Conn }

func (c vanishingCancel) Write(b []byte) (int, error) {
	if bytes.HasPrefix(b, []byte("\x00\x00\x00\x10\x04\xd2\x16\x2e")) {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(b)
}
