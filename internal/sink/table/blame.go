package table

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/relay/relay/internal/connect/postgres"
)

// SQLSTATE codes. Where one code has several causes, this file tells them apart by the name of the server's function
// that raised the error (its Routine), since the error's text may be translated.
const (
	outOfRange         = "22003"
	sequenceExhausted  = "2200H"
	notNullViolation   = "23502"
	uniqueViolation    = "23505"
	transactionTimeout = "25P04"
	notPermitted       = "42501"
	queryCancelled     = "57014" // as by statement_timeout
)

// rowErrorCodes are the prefixes of the SQLSTATE codes that a row can cause: bad data, a broken constraint, a value too
// large for an index, JSON that is nested too deeply, and a trigger's RAISE or ASSERT.
var rowErrorCodes = []string{"22", "23", "54000", "54001", "P0"}

// ranTooLong reports whether the server ended a statement or a transaction at a time limit.
func ranTooLong(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (e.Code == queryCancelled || e.Code == transactionTimeout)
}

// rowError returns the server's error if a row's values can be its cause, and otherwise nil. Such an error may still be
// the table's fault: see tableFault.
func (l *layout) rowError(err error) *pgconn.PgError {
	e, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return nil
	}
	var possible bool
	switch e.Code {
	case notNullViolation: // a column that relay does not fill is NULL in every row
		possible = l.fills(e.ColumnName)
	case notPermitted: // a row-level policy refuses the row, unlike a missing grant
		possible = e.Routine == "ExecWithCheckOptions"
	default:
		possible = slices.ContainsFunc(rowErrorCodes, func(code string) bool { return strings.HasPrefix(e.Code, code) })
	}
	if !possible {
		return nil
	}
	return e
}

// tableFault returns an error that says what to repair, if the table has refused a good row. It returns nil only if
// the row is at fault.
func tableFault(ctx context.Context, conn *pgx.Conn, e *pgconn.PgError) error {
	switch {
	case e.Routine == "ExecFindPartition" || e.Routine == "ExecPartitionCheckEmitError":
		return errors.New("no partition of the table takes it, so add one")
	case e.Code == sequenceExhausted || overflowsColumn(e):
		return errors.New("a sequence has run out of numbers, so make it and its column bigint")
	case e.Code == uniqueViolation:
		rows, _ := conn.Query(ctx, numberedKeyColumns, e.SchemaName, e.ConstraintName)
		columns, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if err != nil || len(columns) == 0 {
			return err
		}
		return fmt.Errorf("the sequence of column %q is behind the table's rows, so move it with setval", columns[0])
	}
	return nil
}

// overflowsColumn reports whether a sequence's number, which is always a bigint, is too large for its integer or
// smallint column. The same conversion in a trigger may be of the row's own data.
func overflowsColumn(e *pgconn.PgError) bool {
	fromBigint := e.Routine == "int84" || e.Routine == "int82"
	return e.Code == outOfRange && fromBigint && !strings.Contains(e.Where, "PL/pgSQL")
}

// numberedKeyColumns selects the columns of an index's key that a sequence fills. A new number can repeat such a key
// only if the sequence is behind. The sequence of a partition's column belongs to the partition's root table.
const numberedKeyColumns = `
SELECT a.attname::text FROM pg_index i
JOIN pg_class c ON c.oid = i.indexrelid
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_attribute k ON k.attrelid = i.indrelid AND k.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
JOIN pg_attribute a ON a.attrelid = coalesce(pg_partition_root(i.indrelid), i.indrelid) AND a.attname = k.attname
LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
WHERE n.nspname = $1 AND c.relname = $2 AND ` + postgres.IsNumbered
