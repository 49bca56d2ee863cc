// Package outbox takes messages from a Postgres outbox table: it reads rows in order, stores them,
// and then deletes them.
//
// Invariants:
//   - A row is deleted only after it is synced. The commit that stores it names it in a checkpoint,
//     so after a failure its deletion is finished, and it is not stored again.
//   - Each read starts at the table's first row. A cursor would skip a row that commits late.
//   - One relay at a time reads a table, under an advisory lock.
//   - Rows that share a destination are stored in the table's order.
package outbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5"

	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/connect/postgres"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/transport"
)

const (
	// pollEvery is how often an empty table is read. NOTIFY would make the application's commits wait for each other.
	pollEvery = 40 * time.Millisecond

	batchRows  = 8192
	batchBytes = 2 << 20
)

// An outbox is empty when it is analyzed, and full after an outage. A plan for the first would read
// and sort all of the second for each batch.
const planByIndex = `SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off`

var errStandby = errors.New("another relay is reading the table")

// Options configure an outbox. All are required.
type Options struct {
	Name         string
	Target       *postgres.Target
	Dial         transport.DialFunc
	Timeout      time.Duration // without progress
	RetryEvery   time.Duration // after a failure, or a lack of room
	Intake       *intake.Intake
	Origin       string
	MessageBytes int // a row with more is a dead letter
	Logger       *slog.Logger
}

// An Outbox is one table's reader.
type Outbox struct {
	opts    Options
	session *postgres.Session
	status  atomic.Pointer[api.Source]

	// The rest belongs to Run.
	sql      statements
	saved    checkpoint
	held     holds
	limit    int // rows in the next read
	failures int
}

// New returns an outbox that does nothing until Run.
func New(opts Options) *Outbox {
	o := &Outbox{opts: opts, limit: batchRows}
	o.session = postgres.NewSession(opts.Target, opts.Dial, o.prepare)
	o.saved = decodeCheckpoint(opts.Intake.Checkpoint(o.note()))
	o.publish(nil)
	return o
}

func (o *Outbox) note() string { return notekey.Source + o.opts.Name }

// Run takes rows until ctx ends. It may be called once.
func (o *Outbox) Run(ctx context.Context) {
	defer o.session.Close()
	for busy := true; ; {
		began := time.Now()
		o.held.expire(began, o.opts.RetryEvery)
		err := o.session.Do(ctx, o.opts.Timeout, func(ctx context.Context, conn *pgx.Conn) (err error) {
			busy, err = o.step(ctx, conn, busy)
			return err
		})
		if ctx.Err() != nil {
			return
		}
		o.publish(err)
		if err == nil && busy {
			continue
		}
		wait := o.opts.RetryEvery
		if err == nil && len(o.held.topics) == 0 {
			wait = pollEvery
		} else if err == nil { // reading past many held rows is work for the server
			wait = min(max(pollEvery, 4*time.Since(began)), wait)
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
}

// prepare readies a new connection, and finishes the deletion that the last one may have left.
func (o *Outbox) prepare(ctx context.Context, conn *pgx.Conn) error {
	found, err := postgres.Outbox.Ensure(ctx, conn, o.opts.Target.Table)
	if err != nil {
		return err
	}
	var locked bool
	if err := conn.QueryRow(ctx, "SELECT pg_try_advisory_lock($1)", int64(xxhash.Sum64String("relay "+found.Table.SQL()))).
		Scan(&locked); err != nil {
		return err
	}
	if !locked {
		return errStandby
	}
	if _, err := conn.Exec(ctx, planByIndex); err != nil {
		return err
	}
	o.sql = statementsFor(found.Table)
	return o.transact(ctx, conn, func() ([]int64, error) {
		rows, err := o.sql.readThese(ctx, conn, o.saved.seqs)
		if err != nil || digest(rows) != o.saved.digest { // they have gone, and other rows may have their numbers
			return nil, err
		}
		return o.saved.seqs, nil
	})
}

// step takes one batch, and reports whether there may be more.
func (o *Outbox) step(ctx context.Context, conn *pgx.Conn, busy bool) (more bool, err error) {
	if o.held.all(o.opts.Intake.Table()) {
		return false, nil
	}
	if !busy {
		if found, err := o.sql.hasRows(ctx, conn, &o.held); !found {
			return false, err
		}
	}
	err = o.transact(ctx, conn, func() ([]int64, error) {
		bytes := min(batchBytes, o.opts.Intake.BatchBytes())
		rows, err := o.sql.readFirst(ctx, conn, &o.held, o.limit, bytes)
		more = len(rows) > 0
		if err != nil || !more {
			return nil, err
		}
		o.resize(rows, bytes)
		return o.store(o.held.pass(rows, o.opts.Intake.Table()))
	})
	return more, err
}

// resize keeps the limit near the number of rows that fit a batch, since the server measures them all.
func (o *Outbox) resize(rows []row, bytes int) {
	for i := range rows {
		bytes -= rows[i].size
	}
	if bytes <= 0 || len(rows) == o.limit {
		o.limit = min(4*len(rows), batchRows)
	}
}

// transact deletes the rows that choose returns. The transaction keeps a TRUNCATE from giving their
// numbers to other rows meanwhile.
func (o *Outbox) transact(ctx context.Context, conn *pgx.Conn, choose func() ([]int64, error)) error {
	var kept int64
	err := pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(pgx.Tx) error {
		seqs, err := choose()
		if err != nil || len(seqs) == 0 {
			return err
		}
		tag, err := conn.Exec(ctx, o.sql.delete, seqs)
		kept = int64(len(seqs)) - tag.RowsAffected()
		return err
	})
	if err == nil && kept > 0 {
		return fmt.Errorf(
			"%d of the rows that relay took were not deleted by its DELETE: look for a trigger, a row policy or another reader",
			kept,
		)
	}
	return err
}

// store commits rows, and returns their numbers. If they find no room, it arranges for fewer to be tried.
func (o *Outbox) store(rows []row) ([]int64, error) {
	if len(rows) == 0 {
		return nil, nil
	}
	batch := o.opts.Intake.Begin()
	next := o.saved.next(rows)
	addRows(batch, rows, o.opts.Origin, o.opts.MessageBytes)
	batch.Checkpoint(o.note(), next.encode())
	switch err := batch.Commit(); {
	case err == nil:
		o.saved = next
		return next.seqs, nil
	case !errors.Is(err, storage.ErrFull) && !errors.Is(err, intake.ErrBacklog) && !errors.Is(err, storage.ErrTooLarge):
		return nil, err
	case len(rows) > 1:
		o.limit = len(rows) / 2
	case errors.Is(err, storage.ErrTooLarge):
		o.held.skip(&rows[0])
	default:
		o.limit = 1
		o.held.full = err
		o.held.hold(rows[0].topic, o.opts.Intake.Table())
	}
	return nil, nil
}

// Status describes the outbox. It is safe for concurrent use.
func (o *Outbox) Status() api.Source { return *o.status.Load() }

// publish sets the status, given the last step's error.
func (o *Outbox) publish(err error) {
	s := api.Source{
		Name:     o.opts.Name,
		Kind:     "postgres",
		Target:   o.opts.Target.String(),
		State:    "ready",
		Accepted: o.saved.accepted,
	}
	switch {
	case errors.Is(err, errStandby):
		s.State = "standby"
		s.Cause = err.Error()
		s.NextStep = "this relay takes over when that one stops"
	case err != nil:
		s.State = "backoff"
		s.Failures = o.failures + 1
		s.LastError = err.Error()
		s.Cause = "cannot take rows: " + err.Error()
		s.NextStep = fmt.Sprintf("the rows stay in the table, and relay tries again every %s", o.opts.RetryEvery)
	case o.held.full != nil:
		s.State = "waiting"
		s.Cause = o.held.full.Error()
		s.NextStep = "the rows stay in the table until there is room"
	case len(o.held.rows) > 0:
		s.Cause = fmt.Sprintf("the row with seq %d is too large to store, even as a dead letter", o.held.rows[0])
		s.NextStep = "it stays in the table, and other rows go on; delete it, or replace it with a smaller one"
	}
	s.Oversized = len(o.held.rows)
	o.failures = s.Failures
	switch before := o.status.Swap(&s); {
	case before == nil, before.State == s.State && (before.Cause == "") == (s.Cause == ""):
	case s.Cause != "":
		o.opts.Logger.Warn("source is held up", "source", s.Name, "cause", s.Cause)
	default:
		o.opts.Logger.Info("source is ready", "source", s.Name)
	}
}
