package pgtest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/porttest"
	"github.com/relay/relay/internal/testkit/programtest"
)

// testSettings are the settings of a test's server. Autovacuum is off because it can lock a table at any moment, which
// would change the result of a statement that does not wait for locks.
var testSettings = []string{"fsync=off", "autovacuum=off"}

// Start runs a Postgres server that only this test uses, so the test may kill the server.
func Start(t testing.TB) *Server {
	t.Helper()
	programtest.SkipIfShort(t, "Postgres")
	s, err := Launch(porttest.Reserve(t), testSettings...)
	needs(t, err)
	t.Cleanup(s.Remove)
	return s
}

func needs(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrMissing) {
		t.Skip(err)
	}
	require.NoError(t, err)
}

var (
	shared       *Server
	launchShared = sync.OnceValue(func() error {
		addr, _, err := porttest.Take() // the port stays reserved until the process exits
		if err != nil {
			return err
		}
		shared, err = Launch(addr, testSettings...)
		return err
	})
	schemas atomic.Int64
)

// Main runs a package's tests, and then removes the Postgres server that they share. A package whose tests use New must
// call Main from its TestMain.
func Main(m *testing.M) {
	m.Run()
	if shared != nil {
		shared.Remove()
	}
}

// A DB is a new, empty Postgres schema for one test. A connection that uses the DB's URL has that schema as its
// default.
type DB struct {
	Addr   string
	Schema string
	URL    string // append "&table=NAME" to get the URL of a sink or a source

	t testing.TB
}

// New returns a new, empty schema on the Postgres server that a package's tests share.
func New(t testing.TB) *DB {
	t.Helper()
	programtest.SkipIfShort(t, "Postgres")
	needs(t, launchShared())
	return shared.New(t)
}

// New returns a new, empty schema on this Postgres server.
func (s *Server) New(t testing.TB) *DB {
	t.Helper()
	schema := fmt.Sprint("test", schemas.Add(1))
	db := &DB{Addr: s.Addr, Schema: schema, URL: s.URL("postgres") + "&search_path=" + schema, t: t}
	db.Exec("CREATE SCHEMA " + schema)
	return db
}

// Via returns the DB's URL with the server's address replaced by addr, for example to connect through a proxy.
func (db *DB) Via(addr string) string { return strings.Replace(db.URL, db.Addr, addr, 1) }

// StartStandby runs a read-only standby of the DB's server until the test ends. The standby follows the server's log.
func (db *DB) StartStandby() *Server {
	db.t.Helper()
	copyPrimary := func(s *Server) error { return s.copyPrimary(serverURL(db.Addr, "postgres")) }
	s, err := launch(porttest.Reserve(db.t), testSettings, copyPrimary)
	require.NoError(db.t, err)
	db.t.Cleanup(s.Remove)
	return s
}

// Connect returns a connection that ends with the test.
func (db *DB) Connect() *pgx.Conn {
	db.t.Helper()
	config, err := pgx.ParseConfig(db.URL)
	require.NoError(db.t, err)
	// Do not use named prepared statements, which are pgx's default. They stay on the server's connection, and a pooler
	// would pass them on to its next client.
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	conn, err := pgx.ConnectConfig(db.t.Context(), config)
	require.NoError(db.t, err)
	db.t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// Exec runs SQL statements, and fails the test if they return an error.
func (db *DB) Exec(sql string, args ...any) {
	db.t.Helper()
	conn := db.Connect()
	defer conn.Close(db.t.Context())
	_, err := conn.Exec(db.t.Context(), sql, args...)
	require.NoError(db.t, err, sql)
}

// Texts runs a query that selects one text column, and returns that column's value from each row.
func (db *DB) Texts(sql string, args ...any) []string {
	db.t.Helper()
	conn := db.Connect()
	defer conn.Close(db.t.Context())
	rows, _ := conn.Query(db.t.Context(), sql, args...)
	texts, err := pgx.AppendRows([]string(nil), rows, pgx.RowTo[string])
	require.NoError(db.t, err, sql)
	return texts
}
