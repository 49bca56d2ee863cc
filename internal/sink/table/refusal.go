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

// refusalsStand is how long a search's findings are trusted after their last use. The table may change.
const refusalsStand = 5 * time.Second

// refusals are the records that one search found the table to refuse. A [sink.Rejection] names one, so
// without them a batch would be inserted and rolled back once for each.
type refusals struct {
	causes map[uint64]error // by the position in the record's mark
	usedAt time.Time
}

// next returns the rejection of b's first refused record, or nil.
func (r *refusals) next(b *envelope.Batch) *sink.Rejection {
	if len(r.causes) == 0 || b.Empty() {
		return nil
	}
	for i := 0; i < len(b.Records) && time.Since(r.usedAt) < refusalsStand; i++ {
		position := b.Records[i].Mark.Position
		if cause := r.causes[position]; cause != nil {
			delete(r.causes, position)
			r.usedAt = time.Now()
			return &sink.Rejection{Index: i, Reason: api.Refused, Err: fmt.Errorf("the table refused the row: %w", cause)}
		}
	}
	r.causes = nil
	return nil
}

// blamesRow reports whether an error is about a row's values, and not about the table or the server.
func (t *Sink) blamesRow(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case !ok:
		return false
	case e.Code == "23502": // a NOT NULL column that relay does not fill refuses every row
		return slices.Contains(t.inbox.Columns, e.ColumnName)
	}
	// Bad data, a constraint, a value too large for an index, and a trigger's RAISE or ASSERT.
	return slices.ContainsFunc(
		[]string{"22", "23", "54000", "P0"},
		func(code string) bool { return strings.HasPrefix(e.Code, code) },
	)
}

var errRefusals = errors.New("the table refuses some rows")

// storeCarefully is store for a batch that was refused. It stores it only if no row is refused now,
// and otherwise notes which are.
func (t *Sink) storeCarefully(ctx context.Context, conn *pgx.Conn, b *envelope.Batch, ack *envelope.Ack) (err error) {
	t.inbox, err = postgres.Inbox.Ensure(ctx, conn, t.name)
	if err != nil { // a column's type may have changed
		return err
	}
	err = t.store(ctx, conn, b, ack, t.search)
	if errors.Is(err, errRefusals) {
		return nil
	}
	return err
}

// search inserts records in runs that double while they pass, and halve when they fail. The server's
// error will not do instead: its line number is translated, and a foreign key's has none.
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
