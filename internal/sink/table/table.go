// Package table is the sink that adds each message to a Postgres table.
package table

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/connect/postgres"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/transport"
)

// Each commit waits for the server's disk, so a table takes larger batches than other sinks.
const (
	tableBatchBytes = 4 << 20
	tableBatchCount = 16 << 10

	copyBytes = 64 << 10 // the most bytes that the pgx driver writes at once; progress is visible only between writes
)

// A Sink is a [sink.Batcher] that adds each message to a Postgres table exactly once. The rows and the lane's mark
// commit together, so a restore that loses rows also moves the mark back.
type Sink struct {
	session  *postgres.Session
	name     postgres.Table
	receiver string
	silence  time.Duration
	timeouts int // how many sends of a single message have timed out in a row
	refused  refusals

	inbox postgres.Found // the table's full name and columns, as the current connection found them
}

// New returns a sink for a table. A send fails if it makes no progress for timeout. If dial limits the bandwidth, pass
// that limit as bandwidth, in bytes a second. The sink then adds to timeout the time that one write needs at that rate.
func New(target *postgres.Target, dial transport.DialFunc, timeout time.Duration, bandwidth int) *Sink {
	t := &Sink{
		name:     target.Table,
		receiver: sink.ReceiverID("table", target.Database(), target.Table.SQL()),
		silence:  timeout + sink.TransferTime(copyBytes, bandwidth),
	}
	t.session = postgres.NewSession(target, dial, t.prepare)
	return t
}

// prepare runs on each new connection. It creates the table of messages and the table of marks. If a table already
// exists, prepare checks its columns.
func (t *Sink) prepare(ctx context.Context, conn *pgx.Conn) (err error) {
	t.inbox, err = postgres.Inbox.Ensure(ctx, conn, t.name)
	if err == nil {
		_, err = postgres.Marks.Ensure(ctx, conn, t.inbox.Table.Marks())
	}
	return err
}

// Traits tells delivery that this sink is a Postgres table: it is remote, keeps a mark, and can lose what it has
// stored.
func (*Sink) Traits() sink.Traits {
	return sink.Traits{
		Kind:          "postgres",
		Remote:        true,
		KeepsMark:     true,
		MayLose:       true,
		AddressPrefix: "postgres-",
		BatchBytes:    tableBatchBytes,
		BatchCount:    tableBatchCount,
	}
}

// Close closes the connection to Postgres, which ends any send that is in progress.
func (t *Sink) Close() error {
	t.session.Close()
	return nil
}

// Check pings the server. On a new connection it also checks the columns of the table of messages and the table of
// marks.
func (t *Sink) Check(ctx context.Context) error {
	return t.session.Do(ctx, t.silence, func(ctx context.Context, conn *pgx.Conn) error { return conn.Ping(ctx) })
}

// Send adds the batch's records to the table, if the batch continues from the lane's mark (see envelope.Batch.Follows).
// An empty batch only reads the mark.
func (t *Sink) Send(ctx context.Context, b *envelope.Batch) (envelope.Ack, error) {
	if rejection := t.refused.next(b); rejection != nil {
		return envelope.Ack{}, rejection
	}

	ack := envelope.Ack{Receiver: t.receiver}
	err := t.session.Do(ctx, t.silenceLimit(b), func(ctx context.Context, conn *pgx.Conn) (err error) {
		if b.Empty() {
			row := conn.QueryRow(ctx, t.marksSQL(readMark), t.name.Name(), int64(b.To.Lane))
			ack.Previous, err = scanMark(row, b.To.Lane)
			return err
		}
		err = t.store(ctx, conn, b, &ack, t.copyRows)
		if t.blamesRow(err) {
			err = t.storeCarefully(ctx, conn, b, &ack)
		}
		return err
	})

	timedOut := errors.Is(err, postgres.ErrTimeout)
	switch {
	case timedOut && len(b.Records) == 1:
		t.timeouts++
	case ack.Taken:
		t.timeouts = 0
	}
	if err != nil {
		return envelope.Ack{}, &transport.SendError{Err: fmt.Errorf("postgres: %w", err), Shrink: timedOut}
	}
	if rejection := t.refused.next(b); rejection != nil {
		return envelope.Ack{}, rejection
	}
	return ack, nil
}

// silenceLimit returns how long a send of the batch may show no progress. Relay cannot see bytes move once they are in
// a socket's buffer, and a single message cannot be split. So a batch of one message gets more time after each timeout:
// 10 s, 20 s, 30 s, and so on, up to what the slowest network would need.
func (t *Sink) silenceLimit(b *envelope.Batch) time.Duration {
	if len(b.Records) != 1 {
		return t.silence
	}
	slowest := time.Duration(len(b.Records[0].Data)) * sink.SlowestByte
	return t.silence + min(time.Duration(t.timeouts)*t.silence, slowest)
}

// The SQL statements for the table of marks. The statement lockMark locks a lane's row until the commit. So if a
// connection is lost during a batch and the batch is sent again, only one copy of the batch is stored.
const (
	readMark = `SELECT position, hash FROM %s WHERE inbox = $1 AND lane = $2`
	lockMark = `INSERT INTO %s AS m (inbox, lane, position, hash) VALUES ($1, $2, 0, 0)
		ON CONFLICT (inbox, lane) DO UPDATE SET position = m.position RETURNING position, hash`
	moveMark = `UPDATE %s SET position = $3, hash = $4 WHERE inbox = $1 AND lane = $2`
)

func (t *Sink) marksSQL(statement string) string {
	return fmt.Sprintf(statement, t.inbox.Table.Marks().SQL())
}

func scanMark(row pgx.Row, lane uint64) (envelope.Mark, error) {
	var position, hash int64
	if err := row.Scan(&position, &hash); err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return envelope.Mark{}, err
	}
	if position == 0 {
		return envelope.Mark{}, nil
	}
	return envelope.Mark{Lane: lane, Position: uint64(position), Hash: uint64(hash)}, nil
}

type insertFunc func(context.Context, *pgx.Conn, []envelope.Record) error

// store inserts the batch's records and advances the lane's mark, in one transaction. It stores nothing unless the
// batch continues from the stored mark (see envelope.Batch.Follows).
func (t *Sink) store(
	ctx context.Context,
	conn *pgx.Conn,
	b *envelope.Batch,
	ack *envelope.Ack,
	insert insertFunc,
) error {
	tx, err := conn.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(ctx) }() // if the rollback fails, pgx closes the connection

	inbox := t.name.Name()
	lane := int64(b.To.Lane)
	ack.Previous, err = scanMark(tx.QueryRow(ctx, t.marksSQL(lockMark), inbox, lane), b.To.Lane)
	if err != nil || !b.Follows(t.receiver, ack.Previous) {
		return err
	}

	if err := insert(ctx, conn, b.Records); err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, t.marksSQL(moveMark), inbox, lane, int64(b.To.Position), int64(b.To.Hash)); err != nil {
		return err
	}
	err = tx.Commit(ctx)
	ack.Taken = err == nil
	return err
}

func (t *Sink) copyRows(ctx context.Context, conn *pgx.Conn, records []envelope.Record) error {
	statement := "COPY " + t.inbox.Table.SQL() + " (id, topic, origin, time, key, content_type, data"
	fields := slices.Contains(t.inbox.Columns, "fields")
	if fields {
		statement += ", fields"
	}
	_, err := conn.PgConn().CopyFrom(ctx, newCopyReader(records, fields), statement+") FROM STDIN (FORMAT binary)")
	return err
}
