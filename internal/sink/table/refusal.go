package table

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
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

var errRefusals = errors.New("the table refuses some rows")

// storeCarefully tries again to store a batch that the table has refused. If the table now takes every row, the batch
// is stored. Otherwise nothing is stored, and t.refused lists the refused rows.
func (t *Sink) storeCarefully(ctx context.Context, conn *pgx.Conn, b *envelope.Batch, ack *envelope.Ack) error {
	if err := t.prepare(ctx, conn); err != nil { // a column or a policy may have changed
		return err
	}
	err := t.store(ctx, conn, b, ack, t.search)
	if errors.Is(err, errRefusals) {
		return nil
	}
	return err
}

// search finds the records that the table refuses, by inserting the records in groups. The group's size doubles after a
// success and halves after a failure, until a single record fails. If that failure is the table's fault, search
// returns it, and no record is refused.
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
		refusal, err := t.try(ctx, conn, records[:n])
		switch {
		case err != nil:
			return err
		case refusal == nil:
			records = records[n:]
			n = 2 * n
		case n > 1:
			n /= 2
		default:
			if err := tableFault(ctx, conn, refusal); err != nil {
				return fmt.Errorf("cannot add message %q: %w: %w", records[0].ID, err, refusal)
			}
			causes[records[0].Mark.Position] = refusal
			records = records[1:]
		}
	}

	if len(causes) == 0 {
		return nil
	}
	t.refused = refusals{causes, time.Now()}
	return errRefusals
}

// try inserts records after the savepoint "run", and moves that savepoint past them. If the table refuses a row, try
// returns to the savepoint, and returns the server's error as refusal.
func (t *Sink) try(
	ctx context.Context,
	conn *pgx.Conn,
	records []envelope.Record,
) (refusal *pgconn.PgError, err error) {
	err = t.insert(ctx, conn, records)
	refusal = t.inbox.rowError(err)
	switch {
	case err == nil:
		_, err = conn.Exec(ctx, "RELEASE run; SAVEPOINT run")
	case refusal != nil:
		_, err = conn.Exec(ctx, "ROLLBACK TO run")
	}
	return refusal, err
}
