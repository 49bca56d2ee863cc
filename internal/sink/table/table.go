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

	copyBytes = 64 << 10 // the most bytes that pgx writes between two signs of progress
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
// that limit as bandwidth: the time spent waiting for it is added to timeout.
func New(target *postgres.Target, dial transport.DialFunc, timeout time.Duration, bandwidth int) *Sink {
	t := &Sink{
		name:     target.Table,
		receiver: sink.ReceiverID("table", target.Database(), target.Table.SQL()),
		silence:  timeout + sink.TransferTime(copyBytes, bandwidth),
	}
	t.session = postgres.NewSession(target, dial, t.prepare)
	return t
}

// prepare runs on each new connection. It creates the table and the table of marks, or checks their columns.
func (t *Sink) prepare(ctx context.Context, conn *pgx.Conn) (err error) {
	t.inbox, err = postgres.Inbox.Ensure(ctx, conn, t.name)
	if err == nil {
		_, err = postgres.Marks.Ensure(ctx, conn, t.inbox.Table.Marks())
	}
	return err
}

// Traits describes a table.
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

// Close ends a send that is under way.
func (t *Sink) Close() error {
	t.session.Close()
	return nil
}

// Check pings the server. On a new connection it also checks the columns of both tables.
func (t *Sink) Check(ctx context.Context) error {
	return t.session.Do(ctx, t.silence, func(ctx context.Context, conn *pgx.Conn) error { return conn.Ping(ctx) })
}

// Send adds the batch's records if the batch follows the lane's mark. An empty batch only reads the mark.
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
// a socket's buffer, and a single message cannot be split. So such a message gets longer after each timeout: 10 s, 20
// s, 30 s, and so on, up to what the slowest network would need.
func (t *Sink) silenceLimit(b *envelope.Batch) time.Duration {
	if len(b.Records) != 1 {
		return t.silence
	}
	slowest := time.Duration(len(b.Records[0].Data)) * sink.SlowestByte
	return t.silence + min(time.Duration(t.timeouts)*t.silence, slowest)
}

// The statements on the table of marks. A lane's row is locked from lockMark until the commit. So if a connection is
// lost during a batch and the batch is sent again, only one of the two is stored.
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

// store inserts the batch's records and moves the mark, in one transaction, if the batch follows the mark.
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
