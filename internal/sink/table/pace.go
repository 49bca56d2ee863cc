package table

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/relay/relay/envelope"
)

// A pace limits the rows of one statement, so that a slow table stays within the server's statement_timeout. Smaller
// batches are not enough for that: delivery enlarges them again as long as they meet the destination's own timeout.
//
// For example, the server cancels a statement of 1,000 rows after 2 s. Statements then have at most 500 rows. That
// limit doubles whenever a statement of that size takes under a quarter of the 2 s.
type pace struct {
	rows           int           // the most rows in one statement
	cancelledAfter time.Duration // how long the last cancelled statement had run; zero if there was none
}

// insert adds the records to the table, in as few statements as the sink's pace allows.
func (t *Sink) insert(ctx context.Context, conn *pgx.Conn, records []envelope.Record) error {
	for len(records) > 0 {
		n := min(len(records), t.pace.rows)
		began := time.Now()
		err := t.inbox.insert(ctx, conn, records[:n])
		t.pace.adapt(n, time.Since(began), err)
		if err != nil {
			return err
		}
		records = records[n:]
	}
	return nil
}

// adapt changes the limit, given the size, duration and result of a statement.
func (p *pace) adapt(rows int, took time.Duration, err error) {
	switch {
	case ranTooLong(err):
		p.rows = max(rows/2, 1)
		p.cancelledAfter = took
	case err == nil && rows == p.rows && took < p.cancelledAfter/4:
		p.rows = min(2*rows, tableBatchCount)
	}
}
