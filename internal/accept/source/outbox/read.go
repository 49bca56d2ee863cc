package outbox

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/connect/postgres"
)

// A row is one row of the table. A NULL is read as empty.
type row struct {
	seq                         int64
	id, topic, key, contentType string
	data                        []byte // the payload; nil if size is over envelope.MaxData
	size                        int
	// hash is a hash of the row's columns. If the row has no id, the hash also includes the id of the transaction that
	// inserted the row.
	hash uint64
}

// selectRows reads up to $1 rows, and stops once their payloads reach $2 bytes. No huge value can use up relay's
// memory. Each text column is cut to 1,024 characters, far more than a valid value has, and a payload over the size
// limit is not read.
const selectRows = `
SELECT seq, left(id, 1024), left(topic, 1024), left(key, 1024), left(content_type, 1024),
  CASE WHEN size <= %[3]d THEN data END, size, inserter
FROM (
  SELECT seq, id, topic, key, content_type, data, xmin AS inserter, coalesce(octet_length(data), 0) AS size,
    sum(octet_length(data)) OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING) AS total
  FROM %[1]s WHERE %[2]s ORDER BY seq LIMIT $1
) batch WHERE coalesce(total, 0) - size < $2 ORDER BY seq`

// notBlocked is the SQL condition that leaves out the topics and rows that must stay in the table for now; see blocked.
const notBlocked = `coalesce(left(topic, 1024), '') <> ALL (coalesce($%d::text[], '{}'))
  AND seq <> ALL (coalesce($%d::bigint[], '{}'))`

// statements holds the SQL statements for one table.
type statements struct{ first, these, probe, delete string }

func statementsFor(table postgres.Table) statements {
	t := table.SQL()
	return statements{
		first:  fmt.Sprintf(selectRows, t, fmt.Sprintf(notBlocked, 3, 4), envelope.MaxData),
		these:  fmt.Sprintf(selectRows, t, "seq = ANY ($3)", envelope.MaxData),
		probe:  "SELECT FROM " + t + " WHERE " + fmt.Sprintf(notBlocked, 1, 2) + " ORDER BY seq LIMIT 1",
		delete: "DELETE FROM " + t + " WHERE seq = ANY ($1)",
	}
}

func (s *statements) hasRows(ctx context.Context, conn *pgx.Conn, skipped *blocked) (bool, error) {
	tag, err := conn.Exec(ctx, s.probe, skipped.topics, skipped.rows)
	return tag.RowsAffected() > 0, err
}

func (s *statements) readFirst(ctx context.Context, conn *pgx.Conn, skipped *blocked, limit, bytes int) ([]row, error) {
	return read(ctx, conn, s.first, limit, bytes, skipped.topics, skipped.rows)
}

func (s *statements) readThese(ctx context.Context, conn *pgx.Conn, seqs []int64) ([]row, error) {
	return read(ctx, conn, s.these, batchRows, batchBytes, seqs)
}

func read(ctx context.Context, conn *pgx.Conn, sql string, args ...any) (rows []row, err error) {
	result, _ := conn.Query(ctx, sql, append([]any{pgx.QueryResultFormats{pgx.BinaryFormatCode}}, args...)...)
	defer result.Close()
	var head []byte
	for result.Next() {
		v := result.RawValues()
		if len(v[0]) != 8 || len(v[6]) != 4 {
			return nil, fmt.Errorf("the types of the table's columns have changed: seq has %d bytes", len(v[0]))
		}
		r := row{
			seq:         int64(binary.BigEndian.Uint64(v[0])),
			id:          string(v[1]),
			topic:       string(v[2]),
			key:         string(v[3]),
			contentType: string(v[4]),
			data:        append([]byte(nil), v[5]...),
			size:        int(binary.BigEndian.Uint32(v[6])),
		}

		head = wire.Uints(head[:0], xxhash.Sum64(r.data))
		for _, value := range v[:5] {
			head = wire.Bytes(head, value)
		}
		if r.id == "" {
			head = append(head, v[7]...)
		}
		r.hash = xxhash.Sum64(head)
		rows = append(rows, r)
	}
	return rows, result.Err()
}
