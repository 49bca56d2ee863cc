package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

const marksTable = "relay_marks"

// A Schema lists the columns that relay needs in a Postgres table. The real table may also have other columns,
// constraints and triggers.
type Schema struct {
	command string // the argument of `relay schema` that prints this table's SQL
	columns []column
	ending  string // what follows the columns in CREATE TABLE
}

type column struct {
	name, kind, rest string
	need             need
}

type need uint8

const (
	required need = iota
	optional      // relay uses the column if the table has it
	unused        // relay creates the column, but only the application uses it
	unique        // the column is required, and must be NOT NULL and have a unique index on it alone
)

// The schemas of the tables that relay uses.
var (
	Inbox = Schema{command: "inbox", ending: "\n)", columns: []column{
		{"seq", "bigint", "GENERATED ALWAYS AS IDENTITY PRIMARY KEY", unused},
		{"id", "text", "NOT NULL", required},
		{"topic", "text", "NOT NULL", required},
		{"origin", "text", "NOT NULL", required},
		{"time", "timestamptz", "NOT NULL", required},
		{"key", "text", "", required},
		{"content_type", "text", "", required},
		{"data", "bytea", "NOT NULL", required},
		{"fields", "jsonb", "", optional},
	}}
	Marks = Schema{command: "inbox", ending: ",\n  PRIMARY KEY (inbox, lane)\n)", columns: []column{
		{"inbox", "text", "NOT NULL", required},
		{"lane", "bigint", "NOT NULL", required},
		{"position", "bigint", "NOT NULL", required},
		{"hash", "bigint", "NOT NULL", required},
	}}
	Outbox = Schema{command: "outbox", ending: "\n)", columns: []column{
		{"seq", "bigint", "GENERATED ALWAYS AS IDENTITY PRIMARY KEY", unique},
		{"id", "text", "DEFAULT gen_random_uuid()::text", required},
		{"topic", "text", "NOT NULL", required},
		{"key", "text", "", required},
		{"content_type", "text", "", required},
		{"data", "bytea", "NOT NULL", required},
	}}
)

// typeNames lists, for each kind of column, the types in pg_type that relay accepts.
var typeNames = map[string][]string{
	"bigint":      {"int8"},
	"text":        {"text", "varchar"},
	"timestamptz": {"timestamptz"},
	"bytea":       {"bytea"},
	"jsonb":       {"jsonb"},
}

// Create returns the statement that makes a table, if it is missing.
func (s Schema) Create(t Table) string {
	lines := make([]string, len(s.columns))
	for i, c := range s.columns {
		lines[i] = strings.TrimRight(fmt.Sprintf("  %-12s %s %s", c.name, c.kind, c.rest), " ")
	}
	return "CREATE TABLE IF NOT EXISTS " + t.SQL() + " (\n" + strings.Join(lines, ",\n") + s.ending + ";\n"
}

// Found describes a table that exists in the database and has the columns that its Schema requires.
type Found struct {
	Table   Table    // the table's full name, which always includes its Postgres schema, as in public.inbox
	Columns []string // the columns that relay uses
}

// Ensure makes a table if it is missing, and checks its columns.
func (s Schema) Ensure(ctx context.Context, conn *pgx.Conn, t Table) (Found, error) {
	found, err := s.check(ctx, conn, t)
	if !errors.Is(err, pgx.ErrNoRows) {
		return found, err
	}
	_, createErr := conn.Exec(ctx, s.Create(t))
	found, err = s.check(ctx, conn, t)
	// A failed CREATE is an error only if the check fails too. If the check passes, another relay created the table at
	// the same time.
	if err != nil && createErr != nil {
		return found, fmt.Errorf("table %s is missing, and relay cannot make it: %w; `relay schema %s` prints its SQL",
			t.SQL(), createErr, s.command)
	}
	return found, err
}

const locateTable = `
SELECT c.oid, n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = to_regclass($1)`

const describeColumns = `
SELECT a.attname, coalesce(base.typname, t.typname), format_type(a.atttypid, a.atttypmod),
  a.attnotnull AND EXISTS (
    SELECT FROM pg_index i WHERE i.indrelid = a.attrelid AND i.indisunique AND i.indisvalid
      AND i.indnkeyatts = 1 AND i.indkey[0] = a.attnum AND i.indpred IS NULL)
FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_type base ON base.oid = t.typbasetype
WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped`

// An attribute describes a column that exists in the database, as read from pg_attribute.
type attribute struct {
	Name, Type, Shown string
	Unique            bool
}

func (s Schema) check(ctx context.Context, conn *pgx.Conn, t Table) (Found, error) {
	var oid uint32
	found := Found{Table: Table{"", t.Name()}}
	if err := conn.QueryRow(ctx, locateTable, t.SQL()).Scan(&oid, &found.Table[0]); err != nil {
		return Found{}, err
	}
	rows, _ := conn.Query(ctx, describeColumns, oid)
	attributes, err := pgx.CollectRows(rows, pgx.RowToStructByPos[attribute])
	if err != nil {
		return Found{}, err
	}

	var faults []string
	for _, c := range s.columns {
		switch i := slices.IndexFunc(attributes, func(a attribute) bool { return a.Name == c.name }); {
		case c.need == unused, c.need == optional && i < 0:
		case i < 0:
			faults = append(faults, fmt.Sprintf("column %q (%s) is missing", c.name, c.kind))
		case !slices.Contains(typeNames[c.kind], attributes[i].Type):
			faults = append(faults, fmt.Sprintf("column %q is %s, and must be %s", c.name, attributes[i].Shown, c.kind))
		case c.need == unique && !attributes[i].Unique:
			faults = append(faults, fmt.Sprintf("column %q must be the primary key", c.name))
		default:
			found.Columns = append(found.Columns, c.name)
		}
	}
	if faults != nil {
		return Found{}, fmt.Errorf("in table %s, %s; compare it with `relay schema %s`",
			t.SQL(), strings.Join(faults, ", and "), s.command)
	}
	return found, nil
}
