package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/relay/relay/transport"
)

// applySettings is run on each new connection. A server frees the locks of a vanished client only when TCP keepalives
// fail. By default that takes two hours; with these settings it takes 30 seconds.
//
// The statement does nothing behind a pooler, which would pass the settings on to its other clients. $1 is the process
// id that relay was told at its login. A pooler makes that number up, so it is not the id of the server's process.
const applySettings = `SELECT set_config('tcp_keepalives_idle', '15', false),
  set_config('tcp_keepalives_interval', '5', false), set_config('tcp_keepalives_count', '3', false),
  set_config('jit', 'off', false)
WHERE pg_backend_pid() = $1::bigint`

// endEarlier is the SQL that makes the server close this Session's earlier connections. A connection that relay has
// lost may still be open at the server, and still hold its locks. A connection with no lock is left alone: a pooler may
// be about to lend it to another client.
const endEarlier = `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE application_name = $1 AND usename = session_user AND pid <> pg_backend_pid()
  AND pid IN (SELECT pid FROM pg_locks)`

// errUnconfirmed is the error for a commit whose wait for a synchronous standby was cancelled, as by pg_cancel_backend.
// Postgres reports such a commit as a success, and only adds a warning.
var errUnconfirmed = errors.New("the synchronous standby has not confirmed the commit")

// A Session manages one connection to Postgres. It connects when the connection is needed, and disconnects after any
// failure. It is safe for concurrent use: calls of Do run one at a time.
//
// A Session leaves no setting and no prepared statement on a pooler's connection.
type Session struct {
	hosts    []*pgx.ConnConfig
	name     string // the application_name of this session's connections, which no other session has
	dial     transport.DialFunc
	prepare  Work
	closed   context.Context
	close    context.CancelFunc
	watchdog watchdog

	turn        chan struct{} // a lock that guards the fields below
	conn        *pgx.Conn
	nextHost    int  // the index of the host to try first: the host that worked last, or the one after a failure
	used        bool // set once the session has connected for the first time
	unconfirmed bool // set if the server has sent the warning of errUnconfirmed on this connection
}

// Work is a function that uses a Session's connection, for example to run a query.
type Work func(context.Context, *pgx.Conn) error

// NewSession returns a session that runs prepare on each new connection.
func NewSession(t *Target, dial transport.DialFunc, prepare Work) *Session {
	s := &Session{dial: dial, prepare: prepare, turn: make(chan struct{}, 1)}
	s.closed, s.close = context.WithCancel(context.Background())
	config := t.config.Copy()
	application := cmp.Or(config.RuntimeParams["application_name"], "relay")
	s.name = fmt.Sprintf("%.12s %s", application, strings.ToLower(rand.Text()[:12]))
	config.RuntimeParams["application_name"] = s.name
	config.RuntimeParams["client_encoding"] = "UTF8"
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe // this mode keeps no statement at the server
	config.OnNotice = s.hearNotice

	// Stop pgx from resolving host names: this lookup returns each name unchanged, and dial resolves the name later.
	config.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
	s.hosts = splitHosts(config)
	return s
}

// hearNotice looks for the warning of errUnconfirmed. The warning's text may be translated, so it is recognized by the
// name of the server's function that sends it.
func (s *Session) hearNotice(_ *pgconn.PgConn, notice *pgconn.Notice) {
	if notice.Routine == "SyncRepWaitForLSN" && notice.SeverityUnlocalized == "WARNING" {
		s.unconfirmed = true
	}
}

// Do runs work on the session's connection, and connects first if necessary. If no byte is read or written for the
// duration silence, Do cancels the work and returns ErrTimeout. While Do connects, each host may be silent for that
// long. Do also fails if the work made a commit that a synchronous standby should have confirmed, and did not.
func (s *Session) Do(ctx context.Context, silence time.Duration, work Work) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.closed, func() { cancel(net.ErrClosed) })()
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}

	err := s.connect(ctx, silence)
	if err == nil {
		err = s.watchdog.run(ctx, silence, func(ctx context.Context) error { return work(ctx, s.conn) })
	}
	if err == nil && s.unconfirmed {
		err = errUnconfirmed
	}
	if err == nil {
		return nil
	}
	s.drop()
	return cmp.Or(context.Cause(ctx), oneLine(err))
}

// connect makes and prepares a connection, unless the session has one.
func (s *Session) connect(ctx context.Context, silence time.Duration) error {
	if s.closed.Err() != nil {
		return net.ErrClosed
	}
	if s.conn != nil {
		return nil
	}
	if err := s.findHost(ctx, silence); err != nil {
		return err
	}
	return s.watchdog.run(ctx, silence, func(ctx context.Context) error {
		if _, err := s.conn.Exec(ctx, applySettings, int64(s.conn.PgConn().PID())); err != nil {
			return err
		}
		if s.used {
			// An error is ignored: if the server refuses, TCP keepalives close the earlier connections later.
			_, _ = s.conn.Exec(ctx, endEarlier, s.name)
		}
		s.used = true
		return s.prepare(ctx, s.conn)
	})
}

// findHost tries each host once, until one accepts a connection. If ctx ends during an attempt, the next call begins
// with the following host. So even calls with a short deadline get past a silent host.
func (s *Session) findHost(ctx context.Context, silence time.Duration) error {
	var failures error
	for tried := 0; tried < len(s.hosts) && ctx.Err() == nil; tried++ {
		host := s.hosts[s.nextHost].Copy()
		host.DialFunc = s.dialWithin(silence)
		err := s.watchdog.run(ctx, silence, func(ctx context.Context) (err error) {
			s.conn, err = pgx.ConnectConfig(ctx, host)
			return err
		})
		if err == nil {
			return nil
		}
		if _, namesHost := errors.AsType[*pgconn.ConnectError](err); !namesHost {
			err = fmt.Errorf("%s: %w", addressOf(host), err)
		}
		failures = errors.Join(failures, err)
		s.nextHost = (s.nextHost + 1) % len(s.hosts)
	}
	return cmp.Or(context.Cause(ctx), failures)
}

// dialWithin returns the function with which pgx dials. The limit matters for a name with several addresses: Go's
// dialer shares the time among the addresses, but only if it knows a deadline.
func (s *Session) dialWithin(limit time.Duration) pgconn.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		conn, err := s.dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return watchedConn{conn, &s.watchdog}, nil
	}
}

func (s *Session) drop() {
	if s.conn != nil {
		farewell, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		defer cancel()
		_ = s.conn.Close(farewell)
		s.conn = nil
	}
	s.unconfirmed = false
}

// Close cancels any work that is running, and closes the connection.
func (s *Session) Close() {
	s.close()
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	s.drop()
}

// oneLine returns an error whose text is on one line, with no repeated part. pgx writes one line for each attempt to
// connect, with TLS and without, and the lines are often the same.
func oneLine(err error) error {
	var lines []string
	for line := range strings.Lines(err.Error()) {
		line = strings.TrimSpace(line)
		if len(lines) == 0 || line != lines[len(lines)-1] {
			lines = append(lines, line)
		}
	}
	if len(lines) == 1 {
		return err
	}
	// pgx's first line ends with a colon.
	return rewordedError{err, strings.ReplaceAll(strings.Join(lines, "; "), ":; ", ": ")}
}

// A rewordedError is an error with another text.
type rewordedError struct {
	cause error
	text  string
}

func (e rewordedError) Error() string { return e.text }
func (e rewordedError) Unwrap() error { return e.cause }
