package table

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/connect/postgres"
	"github.com/relay/relay/internal/sink"
)

// refusalsValidFor is how long the sink trusts its list of the rows that the table refuses, counted from the list's
// last use. The list expires because the table's constraints or triggers may change.
const refusalsValidFor = 5 * time.Second

// refusals lists the records of a batch that the table refuses, as Sink.search found them. A [sink.Rejection] names
// only one record. Without this list, a batch with ten bad records would be inserted and rolled back ten times.
type refusals struct {
	causes map[uint64]error // the server's error for each refused record; the key is the record's Mark.Position
	usedAt time.Time
}

// next returns the rejection of the batch's first refused record, or nil.
func (r *refusals) next(b *envelope.Batch) *sink.Rejection {
	if len(r.causes) == 0 || b.Empty() {
		return nil
	}
	for i := 0; i < len(b.Records) && time.Since(r.usedAt) < refusalsValidFor; i++ {
		position := b.Records[i].Mark.Position
		if cause := r.causes[position]; cause != nil {
			delete(r.causes, position)
			r.usedAt = time.Now()
			err := fmt.Errorf("the table refused the row: %w", cause)
			return &sink.Rejection{Index: i, Reason: api.Refused, Err: err}
		}
	}
	r.causes = nil
	return nil
}

// rowErrorCodes are the prefixes of the SQLSTATE codes that blame a row: bad data, a broken constraint, a value
// too large for an index, and a trigger's RAISE or ASSERT.
var rowErrorCodes = []string{"22", "23", "54000", "P0"}

// blamesRow reports whether an error is about a row's values, and not about the table or the server.
func (t *Sink) blamesRow(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case !ok:
		return false
	case e.Code == "23502":
		// This code is a NOT NULL violation. The row is at fault only if relay fills that column. Otherwise the table
		// refuses every row.
		return slices.Contains(t.inbox.Columns, e.ColumnName)
	}
	return slices.ContainsFunc(rowErrorCodes, func(code string) bool { return strings.HasPrefix(e.Code, code) })
}

var errRefusals = errors.New("the table refuses some rows")

// storeCarefully tries again to store a batch that the table has refused. If the table now takes every row, the batch
// is stored. Otherwise nothing is stored, and t.refused lists the refused rows.
func (t *Sink) storeCarefully(ctx context.Context, conn *pgx.Conn, b *envelope.Batch, ack *envelope.Ack) (err error) {
	// A column's type may have changed since the connection was made.
	t.inbox, err = postgres.Inbox.Ensure(ctx, conn, t.name)
	if err != nil {
		return err
	}
	err = t.store(ctx, conn, b, ack, t.search)
	if errors.Is(err, errRefusals) {
		return nil
	}
	return err
}

// search finds the records that the table refuses, by inserting the records in groups. The group's size doubles after a
// success and halves after a failure, until a single record fails.
//
// The search is needed because the server's error does not reliably name the bad row. The row's line number appears
// only in text that may be translated, and a foreign key's error has no line number.
func (t *Sink) search(ctx context.Context, conn *pgx.Conn, records []envelope.Record) error {
	if _, err := conn.Exec(ctx, "SET CONSTRAINTS ALL IMMEDIATE; SAVEPOINT run"); err != nil {
		return err
	}

	causes := map[uint64]error{}
	for n := 1; len(records) > 0; {
		n = min(n, len(records))
		next := "ROLLBACK TO run"
		switch err := t.copyRows(ctx, conn, records[:n]); {
		case err == nil:
			records = records[n:]
			n = 2 * n
			next = "RELEASE run; SAVEPOINT run"
		case !t.blamesRow(err):
			return err
		case n == 1:
			causes[records[0].Mark.Position] = err
			records = records[1:]
		default:
			n /= 2
		}
		if _, err := conn.Exec(ctx, next); err != nil {
			return err
		}
	}

	if len(causes) == 0 {
		return nil
	}
	t.refused = refusals{causes, time.Now()}
	return errRefusals
}
