package postgres

import (
	"context"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/pgtest"
	"github.com/relay/relay/transport"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const patience = time.Minute

func doNothing(context.Context, *pgx.Conn) error { return nil }

func fail(context.Context, *pgx.Conn) error { return io.EOF }

func openSession(t *testing.T, url string, dial transport.DialFunc) *Session {
	target, err := Parse(url + "&table=t")
	require.NoError(t, err)
	s := NewSession(target, dial, doNothing)
	t.Cleanup(s.Close)
	return s
}

// selectText runs a query that selects one text value.
func selectText(t *testing.T, s *Session, sql string) (text string) {
	t.Helper()
	require.NoError(t, s.Do(t.Context(), patience, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, sql).Scan(&text)
	}))
	return text
}

func TestEachSilentHostHasItsOwnTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dialed []string
		dial := func(ctx context.Context, _, address string) (net.Conn, error) {
			if ctx.Err() != nil {
				return nil, ctx.Err()
			}
			dialed = append(dialed, address)
			_, hasDeadline := ctx.Deadline()
			assert.True(t, hasDeadline, "without a deadline, a dialer waits for the first address of a name for ever")
			if address == "drops:1" {
				<-ctx.Done()
				return nil, ctx.Err()
			}
			silent, _ := net.Pipe()
			return silent, nil
		}
		s := openSession(t, "postgres://drops:1,[::1]:2,hangs:3/db?sslmode=prefer", dial)
		began := time.Now()
		err := s.Do(t.Context(), 10*time.Second, doNothing)
		require.ErrorIs(t, err, ErrTimeout)
		assert.Equal(t, 30*time.Second, time.Since(began))
		assert.Subset(t, dialed, []string{"drops:1", "[::1]:2", "hangs:3"})
		for _, address := range dialed {
			assert.ErrorContains(t, err, address)
		}
	})
}

// A health check may have a deadline that is shorter than the timeout for connecting to one host.
func TestACallThatEndsAtASilentHostLetsTheNextCallPassIt(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	check, endCheck := context.WithCancel(t.Context())
	defer endCheck()
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		if address == db.Addr {
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		assert.NoError(t, check.Err(), "the silent host is tried again")
		endCheck()
		return nil, context.Canceled
	}
	s := openSession(t, db.Via("silent:1,"+db.Addr), dial)
	require.ErrorIs(t, s.Do(check, patience, doNothing), context.Canceled)
	for range 2 { // a failure closes the connection, and the host that worked is still tried first
		require.ErrorIs(t, s.Do(t.Context(), patience, fail), io.EOF)
	}
}

func TestAReadOnlyStandbyAmongTheHostsIsPassed(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	standby := db.StartStandby()
	dial := new(net.Dialer).DialContext
	for _, parameter := range []string{"", "&target_session_attrs=any"} {
		s := openSession(t, db.Via(standby.Addr+","+db.Addr)+parameter, dial)
		assert.Equal(t, "false", selectText(t, s, "SELECT pg_is_in_recovery()::text"))
	}
	alone := openSession(t, db.Via(standby.Addr), dial)
	assert.ErrorContains(t, alone.Do(t.Context(), patience, doNothing), "read only")
}

func TestASessionLeavesNothingOnAPoolersConnection(t *testing.T) {
	t.Parallel()
	const state = `SELECT concat_ws(' ', pg_backend_pid(), (SELECT count(*) FROM pg_prepared_statements),
		(SELECT string_agg(name || '=' || setting, ' ') FROM pg_settings WHERE name <> 'application_name'))`
	db := pgtest.New(t)
	pooled := db.Pooled(pgtest.TransactionMode, "default_pool_size = 1")
	before := pooled.Texts(state)

	s := openSession(t, pooled.URL, new(net.Dialer).DialContext)
	for range 2 {
		assert.Equal(t, "x", selectText(t, s, "SELECT 'x'"))
		require.Error(t, s.Do(t.Context(), patience, fail))
	}
	assert.Equal(t, before, pooled.Texts(state))

	direct := openSession(t, db.URL, new(net.Dialer).DialContext)
	assert.Equal(t, "15", selectText(t, direct, "SHOW tcp_keepalives_idle"))
}

func TestTheParametersOfOtherClientsConnect(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	pooled := db.Pooled(pgtest.TransactionMode)
	for _, parameters := range []string{
		"keepalives=1&keepalives_idle=30&keepalives_interval=5&keepalives_count=3&tcp_user_timeout=9000",
		"gssencmode=disable&sslcompression=0&load_balance_hosts=random&fallback_application_name=shop",
		"schema=public&pgbouncer=true&connection_limit=1&pool_timeout=0&socket_timeout=5&statement_cache_size=0",
		"pool=5&encoding=unicode&prepared_statements=false&pool_max_conns=4&default_query_exec_mode=cache_statement",
		"ssl=false&prepareThreshold=0&ApplicationName=shop",
	} {
		s := openSession(t, pooled.URL+"&"+parameters, new(net.Dialer).DialContext)
		assert.Equal(t, "0", selectText(t, s, "SELECT count(*)::text FROM pg_prepared_statements"), parameters)
	}

	url, _, _ := strings.Cut(db.URL, "&search_path")
	url += "&currentSchema=a,b&statement_timeout=50000&app.tenant=7&options=-c work_mem=5MB"
	const settings = `SELECT concat_ws(' ', current_setting('search_path'), current_setting('statement_timeout'),
		current_setting('app.tenant'), current_setting('work_mem'))`
	assert.Equal(t, "a,b 50s 7 5MB", selectText(t, openSession(t, url, new(net.Dialer).DialContext), settings))
}
