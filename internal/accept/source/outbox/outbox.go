// Package outbox takes messages from a Postgres outbox table: it reads rows in order, stores them,
// and then deletes them.
//
// Invariants:
//   - A row is deleted only after its message is synced. The commit that stores the message also names the row in a
//     checkpoint. So after a failure relay finishes the deletion, and does not store the row again.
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
	// pollEvery is how often an empty table is read. Relay does not use NOTIFY, which would make the application's
	// commits wait for each other.
	pollEvery = 40 * time.Millisecond

	batchRows  = 8192
	batchBytes = 2 << 20
)

// planByIndex makes Postgres read the table by its index. An outbox is usually empty when Postgres analyzes it, but
// full after an outage. The plan for an empty table would read and sort the whole full table for each batch.
const planByIndex = `SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off`

var errStandby = errors.New("another relay is reading the table")

// Options configure an outbox. All are required.
type Options struct {
	Name         string
	Target       *postgres.Target
	Dial         transport.DialFunc
	Timeout      time.Duration // how long the database may make no progress
	RetryEvery   time.Duration // how long to wait after a failure, or after rows were refused for lack of room
	Intake       *intake.Intake
	Origin       string
	MessageBytes int // the largest allowed payload; a row with a larger payload becomes a dead letter
	Logger       *slog.Logger
}

// An Outbox reads the rows of one Postgres table, and stores them as messages.
type Outbox struct {
	opts    Options
	session *postgres.Session
	status  atomic.Pointer[api.Source]

	// Only Run uses the fields below.
	sql      statements
	saved    checkpoint
	blocked  blocked
	limit    int // the most rows that the next read may return
	failures int
}

// New returns an outbox that does nothing until Run.
func New(opts Options) *Outbox {
	o := &Outbox{opts: opts, limit: batchRows}
	o.session = postgres.NewSession(opts.Target, opts.Dial, o.prepare)
	o.saved = decodeCheckpoint(opts.Intake.Checkpoint(o.noteKey()))
	o.publish(nil)
	return o
}

func (o *Outbox) noteKey() string { return notekey.Source + o.opts.Name }

// Run takes rows until ctx ends. It may be called once.
func (o *Outbox) Run(ctx context.Context) {
	defer o.session.Close()
	for busy := true; ; {
		began := time.Now()
		o.blocked.expire(began, o.opts.RetryEvery)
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
		if err == nil && len(o.blocked.topics) == 0 {
			wait = pollEvery
		} else if err == nil { // wait longer if skipping many blocked rows made the read slow
			wait = min(max(pollEvery, 4*time.Since(began)), wait)
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
}

// prepare runs on each new connection. It takes the table's lock, and finishes any deletion that the previous
// connection left undone.
func (o *Outbox) prepare(ctx context.Context, conn *pgx.Conn) error {
	found, err := postgres.Outbox.Ensure(ctx, conn, o.opts.Target.Table)
	if err != nil {
		return err
	}

	lockID := int64(xxhash.Sum64String("relay " + found.Table.SQL()))
	var locked bool
	if err := conn.QueryRow(ctx, "SELECT pg_try_advisory_lock($1)", lockID).Scan(&locked); err != nil {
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
		// Delete nothing if the hash differs: the stored rows were already deleted, and new rows may have the same seq
		// numbers.
		if err != nil || digest(rows) != o.saved.digest {
			return nil, err
		}
		return o.saved.seqs, nil
	})
}

// step stores and deletes one batch of rows, and reports whether the table may have more. busy is that result from the
// previous step. If busy is false, step first checks with a cheap query whether there are any rows.
func (o *Outbox) step(ctx context.Context, conn *pgx.Conn, busy bool) (more bool, err error) {
	if o.blocked.all(o.opts.Intake.Table()) {
		return false, nil
	}
	if !busy {
		if found, err := o.sql.hasRows(ctx, conn, &o.blocked); !found {
			return false, err
		}
	}
	err = o.transact(ctx, conn, func() ([]int64, error) {
		bytes := min(batchBytes, o.opts.Intake.BatchBytes())
		rows, err := o.sql.readFirst(ctx, conn, &o.blocked, o.limit, bytes)
		more = len(rows) > 0
		if err != nil || !more {
			return nil, err
		}
		o.resize(rows, bytes)
		return o.store(o.blocked.filter(rows, o.opts.Intake.Table()))
	})
	return more, err
}

// resize keeps o.limit near the number of rows that fit in a batch of the given bytes. A much higher limit would waste
// work, because Postgres measures every row up to the limit, even rows that do not fit.
func (o *Outbox) resize(rows []row, bytes int) {
	for i := range rows {
		bytes -= rows[i].size
	}
	if bytes <= 0 || len(rows) == o.limit {
		o.limit = min(4*len(rows), batchRows)
	}
}

// transact calls choose, and deletes the rows whose seq numbers it returns. Both happen in one transaction, so that a
// TRUNCATE cannot give those numbers to other rows in between.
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
		const advice = "look for a trigger, a row policy or another reader"
		return fmt.Errorf("%d of the rows that relay took were not deleted by its DELETE: %s", kept, advice)
	}
	return err
}

// store commits the rows to the journal, and returns their seq numbers. If there is no room for the rows, store returns
// no numbers, and makes the next read smaller. If there is no room even for a single row, store blocks that row or its
// topic; see blocked.
func (o *Outbox) store(rows []row) ([]int64, error) {
	if len(rows) == 0 {
		return nil, nil
	}
	batch := o.opts.Intake.Begin()
	next := o.saved.next(rows)
	addRows(batch, rows, o.opts.Origin, o.opts.MessageBytes)
	batch.Checkpoint(o.noteKey(), next.encode())

	switch err := batch.Commit(); {
	case err == nil:
		o.saved = next
		return next.seqs, nil
	case !errors.Is(err, storage.ErrFull) && !errors.Is(err, intake.ErrBacklog) && !errors.Is(err, storage.ErrTooLarge):
		return nil, err
	case len(rows) > 1:
		o.limit = len(rows) / 2
	case errors.Is(err, storage.ErrTooLarge):
		o.blocked.blockRow(&rows[0])
	default:
		o.limit = 1
		o.blocked.full = err
		o.blocked.blockTopic(rows[0].topic, o.opts.Intake.Table())
	}
	return nil, nil
}
