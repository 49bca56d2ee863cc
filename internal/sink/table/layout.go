package table

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/connect/postgres"
)

// A layout says how messages become rows of one table, with the columns that the table had when it was checked.
//
// Rows go by COPY, which is fastest. They go by INSERT if the table has row-level security, under which Postgres
// refuses COPY, or if Postgres must convert a text to a uuid or a number.
type layout struct {
	found     postgres.Found
	columns   []column
	byInsert  bool
	statement string
}

// A column is one column that relay fills.
type column struct {
	name   string
	sentAs uint32 // the id (OID) of the type in which the values are sent
	encode encoder
}

// sentTypes has the id of each type whose values relay encodes. Any other type is sent as text.
var sentTypes = map[string]uint32{
	"text":        pgtype.TextOID,
	"varchar":     pgtype.VarcharOID,
	"bytea":       pgtype.ByteaOID,
	"json":        pgtype.JSONOID,
	"jsonb":       pgtype.JSONBOID,
	"timestamp":   pgtype.TimestampOID,
	"timestamptz": pgtype.TimestamptzOID,
}

func newLayout(found postgres.Found) layout {
	l := layout{found: found, byInsert: found.RowSecurity}
	var names, values, arrays []string
	for i, c := range found.Columns {
		sentType := c.Type
		if sentTypes[sentType] == 0 {
			sentType = "text"
			l.byInsert = true
		}
		encode := encoders[c.Name]
		if c.Type == "jsonb" {
			encode = asJSONB(encode)
		}
		l.columns = append(l.columns, column{name: c.Name, sentAs: sentTypes[sentType], encode: encode})
		names = append(names, c.Name)
		// The cast has no length, as varchar(9) has. A cast to a length would silently cut a longer value.
		values = append(values, fmt.Sprintf("m.%s::%s", c.Name, c.Type))
		arrays = append(arrays, fmt.Sprintf("$%d::%s[]", i+1, sentType))
	}

	nameList := strings.Join(names, ", ")
	l.statement = fmt.Sprintf("COPY %s (%s) FROM STDIN (FORMAT binary)", found.Table.SQL(), nameList)
	if l.byInsert {
		l.statement = fmt.Sprintf("INSERT INTO %s (%s) SELECT %s FROM unnest(%s) AS m (%[2]s)",
			found.Table.SQL(), nameList, strings.Join(values, ", "), strings.Join(arrays, ", "))
	}
	return l
}

// fills reports whether relay gives the values of a column.
func (l *layout) fills(name string) bool {
	return slices.ContainsFunc(l.columns, func(c column) bool { return c.name == name })
}

// insert adds a row for each record, in order, with one statement.
func (l *layout) insert(ctx context.Context, conn *pgx.Conn, records []envelope.Record) error {
	if !l.byInsert {
		_, err := conn.PgConn().CopyFrom(ctx, newCopyReader(l.columns, records), l.statement)
		return err
	}
	arrays := make([][]byte, len(l.columns))
	for i := range l.columns {
		arrays[i] = encodeArray(&l.columns[i], records)
	}
	_, err := conn.PgConn().ExecParams(ctx, l.statement, arrays, nil, []int16{pgx.BinaryFormatCode}, nil).Close()
	return err
}
