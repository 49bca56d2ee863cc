package postgres

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
)

// MaxIdentifier is the length at which Postgres silently truncates a name.
const MaxIdentifier = 63

// IsName reports whether a schema, a table or a column can have this name.
func IsName(name string) bool {
	return name != "" && len(name) <= MaxIdentifier && utf8.ValidString(name) &&
		!strings.ContainsFunc(name, unicode.IsControl)
}

// A Table is a table's name, preceded by its schema's name if one is given. Both are
// used exactly as written, with no change of case.
type Table []string

// ParseTable reads "table" or "schema.table".
func ParseTable(name string) (Table, error) {
	parts := strings.Split(name, ".")
	bad := func(part string) bool { return !IsName(part) }
	if len(parts) > 2 || slices.ContainsFunc(parts, bad) {
		const rule = "a table is NAME or SCHEMA.NAME, each of 1 to %d bytes and with no control character"
		return nil, fmt.Errorf(rule, MaxIdentifier)
	}
	if parts[len(parts)-1] == marksTable {
		return nil, fmt.Errorf("relay keeps its marks in %s: choose another table", marksTable)
	}
	return parts, nil
}

// SQL returns the name, quoted for use in a statement.
func (t Table) SQL() string { return pgx.Identifier(t).Sanitize() }

// Name returns the name without its schema.
func (t Table) Name() string { return t[len(t)-1] }

// Marks returns the name of the table that holds a Postgres sink's marks. That table is in the same schema as t.
func (t Table) Marks() Table { return append(slices.Clone(t[:len(t)-1]), marksTable) }
