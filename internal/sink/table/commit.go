package table

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/connect/postgres"
)

// begin starts a transaction whose commit waits for the disk, and for a synchronous standby if the server has one. It
// lets warnings through, because one of them says that the standby has not confirmed the commit. Both settings end with
// the transaction.
const begin = `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL client_min_messages = warning;
SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'`

// The SQL statements for the table of marks. The statement lockMark locks a lane's row until the commit. So if a
// connection is lost during a batch and the batch is sent again, only one copy of the batch is stored. The statement
// moveMark also returns the present shape of the table of messages.
const (
	readMark = `SELECT position, hash FROM %s WHERE inbox = $1 AND lane = $2`
	lockMark = `INSERT INTO %s AS m (inbox, lane, position, hash) VALUES ($1, $2, 0, 0)
		ON CONFLICT (inbox, lane) DO UPDATE SET position = m.position RETURNING position, hash`
	moveMark = `UPDATE %s SET position = $4, hash = $5 WHERE inbox = $2 AND lane = $3 RETURNING ` + postgres.ShapeOf
)

// errReshaped means that the rows were encoded for columns that have changed since. The server may not notice that: a
// text column takes the bytes that were meant for a jsonb column.
var errReshaped = errors.New("the table's columns have changed")

func (t *Sink) marksSQL(statement string) string {
	return fmt.Sprintf(statement, t.inbox.found.Table.Marks().SQL())
}

// queryMark runs readMark or lockMark, and returns the mark of the batch's lane.
func (t *Sink) queryMark(ctx context.Context, conn *pgx.Conn, sql string, b *envelope.Batch) (envelope.Mark, error) {
	var position, hash int64
	err := conn.QueryRow(ctx, t.marksSQL(sql), t.name.Name(), int64(b.To.Lane)).Scan(&position, &hash)
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return envelope.Mark{}, err
	}
	if position == 0 {
		return envelope.Mark{}, nil
	}
	return envelope.Mark{Lane: b.To.Lane, Position: uint64(position), Hash: uint64(hash)}, nil
}

type insertFunc func(context.Context, *pgx.Conn, []envelope.Record) error

// store inserts the batch's records and advances the lane's mark, in one transaction. It stores nothing unless the
// batch continues from the stored mark (see envelope.Batch.Follows).
//
// If the mark is ahead of the batch, the sender will count the messages up to the mark as delivered. But their commit
// may be one that relay stopped waiting for, and that no standby has. So store then commits lockMark's write, which
// changes no value. A standby that confirms this commit has every earlier commit too.
func (t *Sink) store(
	ctx context.Context,
	conn *pgx.Conn,
	b *envelope.Batch,
	ack *envelope.Ack,
	insert insertFunc,
) error {
	tx, err := conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: begin})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(ctx) }() // if the rollback fails, pgx closes the connection

	ack.Previous, err = t.queryMark(ctx, conn, lockMark, b)
	switch {
	case err != nil:
		return err
	case ack.Previous.Position > b.From:
		return t.commit(ctx, tx)
	case b.Empty() || !b.Follows(t.receiver, ack.Previous):
		return nil
	}

	if err := insert(ctx, conn, b.Records); err != nil {
		return err
	}
	var shape string
	moved := tx.QueryRow(ctx, t.marksSQL(moveMark), t.inbox.found.Table.SQL(),
		t.name.Name(), int64(b.To.Lane), int64(b.To.Position), int64(b.To.Hash))
	if err := moved.Scan(&shape); err != nil {
		return err
	}
	if shape != t.inbox.found.Shape {
		return errReshaped
	}
	err = t.commit(ctx, tx)
	ack.Taken = err == nil
	return err
}

func (t *Sink) commit(ctx context.Context, tx pgx.Tx) error {
	err := tx.Commit(ctx)
	t.commitHung = err != nil && ctx.Err() != nil
	return err
}
