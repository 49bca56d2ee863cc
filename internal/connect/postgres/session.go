package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/relay/relay/transport"
)

// ErrTimeout is the error for work that was abandoned because the connection made no
// progress.
var ErrTimeout = errors.New("timed out")

// settings are applied to each new connection. A server frees the locks of a vanished
// client only when TCP keepalives fail. By default that takes two hours; with these
// settings it takes 30 seconds.
const settings = `SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3; ` +
	`SET jit = off`

// endEarlier is the SQL that makes the server close this Session's earlier connections. A connection that relay has
// lost may still be open at the server, and still hold its locks.
const endEarlier = `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE application_name = $1 AND usename = session_user AND pid <> pg_backend_pid()`

// A Session manages one connection to Postgres. It connects when the connection is needed, and disconnects after any
// failure. It is safe for concurrent use: calls of Do run one at a time.
type Session struct {
	config  *pgx.ConnConfig
	prepare Work
	closed  context.Context
	close   context.CancelFunc
	moved   atomic.Pointer[func()] // called when bytes are read or written, to restart the timeout

	turn chan struct{} // a lock that guards the fields below
	conn *pgx.Conn
	used bool // set once the session has connected for the first time
}

// Work is a function that uses a Session's connection, for example to run a query.
type Work func(context.Context, *pgx.Conn) error

// NewSession returns a session that runs prepare on each new connection.
func NewSession(t *Target, dial transport.DialFunc, prepare Work) *Session {
	s := &Session{config: t.config.Copy(), prepare: prepare, turn: make(chan struct{}, 1)}
	s.closed, s.close = context.WithCancel(context.Background())
	params := s.config.RuntimeParams
	application := cmp.Or(params["application_name"], "relay")
	params["application_name"] = fmt.Sprintf("%.12s %s", application, strings.ToLower(rand.Text()[:12]))
	params["client_encoding"] = "UTF8"

	// Stop pgx from resolving host names: this lookup returns each name unchanged, and dial resolves the name later.
	s.config.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
	s.config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return watchedConn{conn, s}, nil
	}
	return s
}

// Do runs work on the session's connection, and connects first if necessary. If no byte is read or written for the
// duration silence, Do cancels the work and returns ErrTimeout.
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

	timer := time.AfterFunc(silence, func() {
		cancel(fmt.Errorf("%w: Postgres made no progress for %s", ErrTimeout, silence))
	})
	defer timer.Stop()
	s.moved.Store(new(func() { timer.Reset(silence) }))
	defer s.moved.Store(nil)

	err := s.connect(ctx)
	if err == nil {
		err = work(ctx, s.conn)
	}
	if err == nil {
		return nil
	}
	s.drop()
	return cmp.Or(context.Cause(ctx), oneLine(err))
}

func (s *Session) connect(ctx context.Context) (err error) {
	if s.closed.Err() != nil {
		return net.ErrClosed
	}
	if s.conn != nil {
		return nil
	}
	s.conn, err = pgx.ConnectConfig(ctx, s.config)
	if err != nil {
		return err
	}
	if _, err := s.conn.Exec(ctx, settings); err != nil {
		return err
	}
	if s.used {
		// Ask the server to close this session's earlier connections. An error is ignored: if the server refuses, TCP
		// keepalives close those connections later.
		_, _ = s.conn.Exec(ctx, endEarlier, s.config.RuntimeParams["application_name"])
	}
	s.used = true
	return s.prepare(ctx, s.conn)
}

func (s *Session) drop() {
	if s.conn != nil {
		farewell, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		defer cancel()
		_ = s.conn.Close(farewell)
		s.conn = nil
	}
}

// Close cancels any work that is running, and closes the connection.
func (s *Session) Close() {
	s.close()
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	s.drop()
}

// oneLine joins the lines of an error, and drops repeated lines. pgx writes one line
// for each attempt to connect, with TLS and without, and the lines are often the same.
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
	return errors.New(lines[0] + " " + strings.Join(lines[1:], "; "))
}

// A watchedConn is a connection that restarts its Session's timeout whenever bytes are read or written.
type watchedConn struct {
	net.Conn
	session *Session
}

func (c watchedConn) Read(b []byte) (int, error)  { return c.report(c.Conn.Read(b)) }
func (c watchedConn) Write(b []byte) (int, error) { return c.report(c.Conn.Write(b)) }

func (c watchedConn) report(n int, err error) (int, error) {
	if moved := c.session.moved.Load(); moved != nil && n > 0 {
		(*moved)()
	}
	return n, err
}
