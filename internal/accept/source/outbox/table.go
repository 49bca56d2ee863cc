package outbox

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/connect/postgres"
)

// Relay reads only so many characters of a field, so that no huge value can use up its memory. A valid value is
// shorter, so a value that was cut is never sent.
const (
	maxNameChars  = 1024
	maxExtraChars = 8 * envelope.MaxHeaderBytes // JSON may write one byte as six characters
)

// nameFields are the short fields that every row has, though their values may be NULL. A row's other fields, apart from
// seq and the payload, are its extras.
var nameFields = [...]string{"id", "topic", "key", "content_type"}

// A table has the SQL statements for one outbox. In all of them, the table has the alias o.
type table struct {
	name      postgres.Table // with the schema
	seqColumn string         // without quotes
	warning   string         // see Outbox.Warning
	extras    []string       // the fields, in the order in which read returns them
	isJSON    bool           // set if the payload's column is json or jsonb
	base64    bool           // set if the payload's column holds base64

	list, listWithSums                                  string
	read, readUnconverted, find, delete, deleteUnlocked batchSQL
}

// A batchSQL is a statement about the rows whose seq numbers are in the sorted array $1. It has two forms, because
// Postgres searches the index once for each number of a list, but only once for a whole range.
type batchSQL struct{ forList, forRange string }

// newBatchSQL calls write for each form. write gets the condition that selects the rows, and returns the statement. seq
// is the expression for a row's seq.
//
// The subqueries hide the numbers from the planner, which would otherwise spend time on an estimate for each.
func newBatchSQL(seq string, write func(condition string) string) batchSQL {
	return batchSQL{
		forList:  write(seq + " = ANY ((SELECT $1::int8[])::int8[])"),
		forRange: write(seq + " BETWEEN (SELECT ($1::int8[])[1]) AND (SELECT ($1::int8[])[cardinality($1)])"),
	}
}

// formFor returns the statement for count different numbers, which run from first to last.
func (s batchSQL) formFor(first, last int64, count int) string {
	if last-first == int64(count-1) {
		return s.forRange
	}
	return s.forList
}

// listSQL opens a cursor on the first $3 rows in the ranges from $1[i] to $2[i]. It scans the index once for each
// range. Before those rows comes one row with the oldest writer and the next writer, which are transaction ids.
//
// A snapshot's xmax follows the latest transaction that has ended, and a running transaction may have a higher id. The
// age of xmax is its distance from the next id that Postgres will give out.
const listSQL = `
DECLARE heads NO SCROLL CURSOR FOR
SELECT pg_snapshot_xmin(s)::text::int8, pg_snapshot_xmax(s)::text::int8 + age(pg_snapshot_xmax(s)::xid), NULL
FROM pg_current_snapshot() s
UNION ALL (
  SELECT head.* FROM (SELECT unnest($1::int8[]), unnest($2::int8[])) r (low, high), LATERAL (
    SELECT %[2]s::int8, %[3]s, %[4]s FROM %[1]s o WHERE %[2]s BETWEEN r.low AND r.high ORDER BY %[2]s LIMIT $3
  ) head LIMIT $3
)`

// readSQL reads the rows whose seq is in $1, and stops once their payloads reach $2 bytes. OFFSET 0 makes Postgres
// convert a JSON payload to text only once.
const readSQL = `
SELECT seq::int8, %[4]s, size::int8, inserter, %[5]s
FROM (
  SELECT *, coalesce(octet_length(data), 0) AS size,
    sum(octet_length(data)) OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING) AS total
  FROM (SELECT %[3]s FROM %[1]s o WHERE %[6]s ORDER BY %[2]s OFFSET 0) chosen
) measured WHERE coalesce(total, 0) - size < $2 ORDER BY measured.seq`

// matchSQL selects each row whose seq is some $1[i], and whose sum is $2[i]. $1 is sorted, and width_bucket finds i. A
// join would do the same, but its plan would depend on the table's statistics.
const matchSQL = `
FROM %[1]s o WHERE %[4]s AND %[3]s = ($2::int8[])[width_bucket(%[2]s::int8, $1)]`

// neverLocked is the condition for a row that no transaction has locked or changed. SKIP LOCKED would be exact, but it
// needs the privilege UPDATE.
const neverLocked = " AND o.xmax = '0'"

// A rowSQL has the SQL expressions for the values of a row.
type rowSQL struct {
	seq, inserter, data string
	dataKind            kind
	texts               []string // the nameFields, and then the extras
}

func newTable(d *definition, columns map[string]column, warning string) *table {
	t := &table{name: d.name, seqColumn: columns["seq"].name, warning: warning}
	data, hasData := columns["data"]
	if !hasData {
		data = columns["data_base64"]
		t.base64 = true
	}
	t.isJSON = data.kind == jsonKind
	t.extras = slices.DeleteFunc(slices.Sorted(maps.Keys(columns)), func(field string) bool {
		return slices.Contains(nameFields[:], field) || field == "seq" || field == "data" || field == "data_base64"
	})

	// stored reads the table. aliased reads the result of a subquery that selects the values in stored.
	stored := rowSQL{seq: "o." + quote(columns["seq"].name), inserter: "o.xmin", data: data.sql(), dataKind: data.kind}
	aliased := rowSQL{seq: "seq", inserter: "inserter", data: "data", dataKind: data.kind}
	inner := []string{stored.seq + " AS seq", stored.inserter + " AS inserter", stored.data + " AS data"}
	for i, field := range slices.Concat(nameFields[:], t.extras) {
		text := "NULL::text"
		if c, ok := columns[field]; ok && i < len(nameFields) {
			text = c.shortSQL(maxNameChars)
		} else if ok {
			text = c.shortSQL(maxExtraChars)
		}
		alias := quote(field)
		stored.texts = append(stored.texts, text)
		aliased.texts = append(aliased.texts, alias)
		inner = append(inner, text+" AS "+alias)
	}

	name := d.name.SQL()
	topic := stored.texts[topicField]
	if d.encoding != "UTF8" { // one topic that cannot be converted would fail the whole listing
		topic = unconverted(topic)
	}
	t.list = fmt.Sprintf(listSQL, name, stored.seq, "0::int8", topic)
	t.listWithSums = fmt.Sprintf(listSQL, name, stored.seq, stored.sum(), topic)
	values := strings.Join(inner, ", ")
	read := func(output string) batchSQL {
		return newBatchSQL(stored.seq, func(condition string) string {
			return fmt.Sprintf(readSQL, name, stored.seq, values, aliased.sum(), output, condition)
		})
	}
	t.read = read(aliased.output(false))
	t.readUnconverted = read(aliased.output(true))
	if d.encoding == "SQL_ASCII" { // such a database keeps whatever bytes the application sent
		t.read = t.readUnconverted
	}
	match := func(before, after string) batchSQL {
		return newBatchSQL(stored.seq, func(condition string) string {
			return before + fmt.Sprintf(matchSQL, name, stored.seq, stored.sum(), condition) + after
		})
	}
	t.find = match("SELECT "+stored.seq+"::int8, o.xmax", "")
	t.delete = match("DELETE", "")
	t.deleteUnlocked = match("DELETE", neverLocked)
	return t
}

// sql returns the expression for the column's value, which is bytea or text.
func (c column) sql() string {
	switch value := "o." + quote(c.name); c.kind {
	case byteaKind:
		return value + "::bytea"
	case intervalKind:
		return "extract(epoch FROM " + value + ")::numeric::text"
	case numericKind:
		return value + "::numeric::text" // a float's own text may have an exponent
	default:
		return value + "::text"
	}
}

// shortSQL returns the expression for the first characters of the column's value, as text.
func (c column) shortSQL(chars int) string {
	cut := fmt.Sprintf("left(%s, %d)", c.sql(), chars)
	switch c.kind {
	case uuidKind, integerKind:
		return c.sql()
	case textKind: // counting characters is slow, and the number of bytes is known
		return fmt.Sprintf("CASE WHEN octet_length(%s) <= %d THEN %[1]s ELSE %[3]s END", c.sql(), chars, cut)
	default:
		return cut
	}
}

// output returns the last columns of readSQL: the payload and the texts. Unless raw is set, Postgres converts each text
// to UTF-8, and fails the whole statement if it cannot.
func (r rowSQL) output(raw bool) string {
	payload := fmt.Sprintf("CASE WHEN size <= %d THEN %s END", envelope.MaxData, r.data)
	values := append([]string{payload}, r.texts...)
	for i, value := range values {
		if raw && (i > 0 || r.dataKind != byteaKind) {
			values[i] = unconverted(value)
		}
	}
	return strings.Join(values, ", ")
}

// unconverted returns the expression for a text's bytes, in the database's own encoding.
func unconverted(text string) string { return "convert_to(" + text + ", 'SQL_ASCII')" }

// sum returns the expression for a row's source.Ref.Sum.
//
// If a row has no id, its message's id depends on the transaction that inserted it, and so does its sum. A payload that
// is too large to read counts only by its size.
func (r rowSQL) sum() string {
	texts := slices.Clone(r.texts)
	texts[idField] = fmt.Sprintf("coalesce(nullif(%s, ''), ' ' || %s::text)", texts[idField], r.inserter)
	data := fmt.Sprintf(`hashtextextended(%s COLLATE "C", %s)`, r.data, r.seq)
	if r.dataKind == byteaKind {
		data = fmt.Sprintf("hash_array_extended(ARRAY[%s], %s)", r.data, r.seq) // no function hashes a bare bytea
	}
	if r.dataKind != jsonKind { // the size of JSON is known only after the costly conversion to text
		data = fmt.Sprintf("CASE WHEN octet_length(%s) > %d THEN octet_length(%[1]s) ELSE %[3]s END",
			r.data, envelope.MaxData, data)
	}
	return fmt.Sprintf(`(hash_array_extended(ARRAY[%s] COLLATE "C", %s) # coalesce(%s, 0))`,
		strings.Join(texts, ", "), r.seq, data)
}

// repeatedSeq is the error for two rows with the same seq, which only a unique index rules out.
func (t *table) repeatedSeq(seq int64) error {
	return fmt.Errorf("two rows of table %s have seq %d: give one of them another number", t.name.SQL(), seq)
}
