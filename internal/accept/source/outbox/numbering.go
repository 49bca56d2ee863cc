package outbox

import "errors"

var errRenumbered = errors.New("the table's seq numbers were restarted, so relay reads the table from its start")

// numberingSQL identifies the numbering of the column $2 in the table $1. TRUNCATE ... RESTART IDENTITY and ALTER
// SEQUENCE ... RESTART give the column's sequence a new file. The result is NULL if the column owns no sequence.
const numberingSQL = "SELECT pg_relation_filenode(pg_get_serial_sequence($1, $2)::regclass)::text"

// numbering returns a statement that sets *id to a value which changes whenever the table's seq numbers are restarted.
func (t *table) numbering(id *string) *statement {
	s := plain(numberingSQL, t.name.SQL(), t.seqColumn)
	s.onRow = func(values [][]byte) { *id = string(values[0]) }
	return s
}
