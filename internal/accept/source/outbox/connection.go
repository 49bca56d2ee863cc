package outbox

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/relay/relay/internal/connect/postgres"
)

// Postgres's codes for errors.
const (
	queryCanceled    = "57014" // statement_timeout has passed
	lockNotAvailable = "55P03" // lock_timeout has passed
	untranslatable   = "22P05" // a text has a character that UTF-8 lacks, such as the byte 0x9d in WIN1252
)

// localSettings apply until the end of one transaction, so they stay on no pooled connection.
//
// They make Postgres use the index on seq. An outbox is usually empty when Postgres analyzes it, but full after an
// outage. The plan for an empty table would read and sort the whole full table for each batch.
const localSettings = `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
  set_config('enable_sort', 'off', true), set_config('jit', 'off', true),
  set_config('max_parallel_workers_per_gather', '0', true)`

// isDirect tells whether a session can hold the lock. $1 is the process id that relay was given at its login, which a
// pooler makes up. Postgres 13 is treated like a pooler, because it times out only a client that is in a transaction.
const isDirect = "SELECT pg_backend_pid() = $1::int8 AND current_setting('idle_session_timeout', true) IS NOT NULL"

const begin = "BEGIN ISOLATION LEVEL READ COMMITTED"

// A connection runs transactions on one connection to Postgres, and connects again after a failure.
type connection struct {
	opts    Options
	session *postgres.Session
	direct  atomic.Bool // set if there is no pooler between relay and Postgres; see isDirect
	locked  atomic.Bool // set while this connection has the table's lock

	// Only a function that is passed to do may use the fields below.
	pg        *pgconn.PgConn
	broken    bool // set if the state of the connection is not known, so that it must be closed
	lockID    int64
	table     *table
	checkedAt time.Time // when table was read from the catalog

	poolTooSmallAt time.Time // when lock last found that the pooler has no second connection
}

func newConnection(opts Options) *connection {
	c := &connection{opts: opts}
	c.session = postgres.NewSession(opts.Target, opts.Dial, c.connected)
	return c
}

func (c *connection) connected(ctx context.Context, conn *pgx.Conn) error {
	c.pg = conn.PgConn()
	c.broken = false
	c.table = nil
	c.locked.Store(false)
	check := plain(isDirect, fmt.Sprint(c.pg.PID()))
	check.onRow = func(values [][]byte) { c.direct.Store(boolOf(values[0])) }
	_, err := c.send(ctx, check)
	return err
}

// do calls work while no other goroutine uses the connection. An error from work closes the connection, and so gives
// the lock up, only if the connection is broken.
func (c *connection) do(ctx context.Context, work func(context.Context) error) error {
	var workErr error
	err := c.session.Do(ctx, c.opts.Timeout, func(ctx context.Context, _ *pgx.Conn) error {
		workErr = work(ctx)
		if c.broken {
			c.locked.Store(false)
			return workErr
		}
		return nil
	})
	return cmp.Or(err, workErr)
}

// A statement is one SQL statement. It is never prepared under a name, because that would stay on a pooled connection.
type statement struct {
	sql   string
	args  []string              // in Postgres's text format
	onRow func(values [][]byte) // optional; the values are in binary format, and valid only during the call

	affected int // the result: how many rows the statement returned or changed
}

func plain(sql string, args ...string) *statement { return &statement{sql: sql, args: args} }

// transact runs the statements in one transaction, with one round trip. If Postgres refuses one of the statements, none
// has any effect, and the connection keeps its lock.
func (c *connection) transact(ctx context.Context, statements ...*statement) error {
	before := []*statement{plain(begin), plain(localSettings)}
	commit := []*statement{plain("COMMIT")}
	rollback := []*statement{plain("ROLLBACK")}
	if c.locked.Load() && !c.direct.Load() {
		before = nil // a transaction is already open; see lock
		commit = c.renewal()
		rollback = append([]*statement{plain("ROLLBACK TO " + savepoint)}, commit...)
	}

	done, err := c.send(ctx, slices.Concat(before, statements, commit)...)
	if _, refused := errors.AsType[*pgconn.PgError](err); refused && done < len(before)+len(statements) {
		_, rollbackErr := c.send(ctx, rollback...)
		c.broken = rollbackErr != nil
	}
	return err
}

// send runs the statements with one round trip, and returns how many succeeded. An error breaks the connection.
func (c *connection) send(ctx context.Context, statements ...*statement) (done int, err error) {
	var batch pgconn.Batch
	for _, s := range statements {
		args := make([][]byte, len(s.args))
		for i, arg := range s.args {
			args[i] = []byte(arg)
		}
		batch.ExecParams(s.sql, args, nil, nil, []int16{pgx.BinaryFormatCode})
	}

	results := c.pg.ExecBatch(ctx, &batch)
	for done < len(statements) && results.NextResult() {
		s := statements[done]
		rows := results.ResultReader()
		for rows.NextRow() {
			if s.onRow != nil {
				s.onRow(rows.Values())
			}
		}
		tag, err := rows.Close()
		if err != nil {
			break
		}
		s.affected = int(tag.RowsAffected())
		done++
	}
	err = results.Close()
	c.broken = c.broken || err != nil
	return done, err
}

// hasCode reports whether err is an error from Postgres with the given code.
func hasCode(err error, code string) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refusal.Code == code
}

func int64Of(value []byte) int64 { return int64(binary.BigEndian.Uint64(value)) }
func boolOf(value []byte) bool   { return len(value) == 1 && value[0] == 1 }

// arrayOf returns an argument of the type int8[], with one number for each element of list.
func arrayOf[T any](list []T, number func(T) int64) string {
	var digits [len("-9223372036854775808,")]byte
	var text strings.Builder
	text.Grow(len(list)*len(digits) + len("{}"))
	text.WriteByte('{')
	for i, element := range list {
		if i > 0 {
			text.WriteByte(',')
		}
		text.Write(strconv.AppendInt(digits[:0], number(element), 10))
	}
	text.WriteByte('}')
	return text.String()
}
