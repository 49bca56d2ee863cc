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
	columns []column
	ending  string // what follows the columns in CREATE TABLE
}

type column struct {
	name, kind, rest string // as CREATE TABLE has them
	need             need
	types            []string // the types that relay accepts, by their names in pg_type
}

// The types that relay accepts for each kind of value.
var (
	bigintTypes  = []string{"int8"}
	textTypes    = []string{"text", "varchar"}
	nameTypes    = []string{"text", "varchar", "uuid", "int2", "int4", "int8"}
	timeTypes    = []string{"timestamptz", "timestamp"}
	jsonTypes    = []string{"jsonb", "json", "text", "varchar"}
	payloadTypes = []string{"bytea", "jsonb", "json", "text", "varchar"}
)

type need uint8

const (
	required need = iota
	optional      // relay uses the column if the table has it, and does not fill it by itself
	unused        // relay creates the column, and does not check it
)

// The schemas of the tables that relay uses.
var (
	Inbox = Schema{ending: "\n)", columns: []column{
		{"seq", "bigint", "GENERATED ALWAYS AS IDENTITY PRIMARY KEY", unused, nil},
		{"id", "text", "NOT NULL", optional, nameTypes},
		{"topic", "text", "NOT NULL", required, textTypes},
		{"origin", "text", "NOT NULL", optional, textTypes},
		{"time", "timestamptz", "NOT NULL", optional, timeTypes},
		{"key", "text", "", optional, nameTypes},
		{"content_type", "text", "", optional, textTypes},
		{"data", "bytea", "NOT NULL", required, payloadTypes},
		{"fields", "jsonb", "", optional, jsonTypes},
	}}
	Marks = Schema{ending: ",\n  PRIMARY KEY (inbox, lane)\n)", columns: []column{
		{"inbox", "text", "NOT NULL", required, textTypes},
		{"lane", "bigint", "NOT NULL", required, bigintTypes},
		{"position", "bigint", "NOT NULL", required, bigintTypes},
		{"hash", "bigint", "NOT NULL", required, bigintTypes},
	}}
	// Outbox is only for Create. A source checks its table by itself, since the source's settings name the columns.
	Outbox = Schema{ending: "\n)", columns: []column{
		{"seq", "bigint", "GENERATED ALWAYS AS IDENTITY PRIMARY KEY", unused, nil},
		{"id", "text", "DEFAULT gen_random_uuid()::text", unused, nil},
		{"topic", "text", "NOT NULL", unused, nil},
		{"key", "text", "", unused, nil},
		{"content_type", "text", "", unused, nil},
		{"data", "bytea", "NOT NULL", unused, nil},
	}}
)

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
	Table       Table    // the table's full name, which always includes its Postgres schema, as in public.inbox
	Columns     []Column // the columns that relay uses
	Shape       string   // what ShapeOf gave just before the columns were read
	RowSecurity bool     // set if row-level security applies to relay's user
}

// A Column is a column of a table in the database.
type Column struct {
	Name string
	Type string // the type's name in pg_type, such as int8; for a domain, the name of its base type
}

// ShapeOf is an SQL expression whose text changes with the names or types of a table's columns. $1 is the table's name.
const ShapeOf = `(SELECT coalesce(string_agg(attname || ' ' || atttypid, ',' ORDER BY attnum), '') FROM pg_attribute
  WHERE attrelid = to_regclass($1) AND attnum > 0)`

// IsNumbered is an SQL condition that holds if a sequence fills a column. The query must have the column's row of
// pg_attribute as a, and its row of pg_attrdef as d.
const IsNumbered = `(a.attidentity <> '' OR coalesce(starts_with(pg_get_expr(d.adbin, d.adrelid), 'nextval('), false))`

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
		const text = "table %s is missing, and relay cannot make it: %w; `relay schema inbox` prints its SQL"
		return found, fmt.Errorf(text, t.SQL(), createErr)
	}
	return found, err
}

// locateTable also selects whether row-level security applies, and whether any policy lets this user insert. A policy's
// command is a for INSERT, or * for all. Its role 0 is PUBLIC.
const locateTable = `
SELECT c.oid, n.nspname, ` + ShapeOf + `, row_security_active(c.oid),
  EXISTS (SELECT FROM pg_policy p, unnest(p.polroles) r WHERE p.polrelid = c.oid AND p.polpermissive
    AND p.polcmd IN ('a', '*') AND (r = 0 OR pg_has_role(nullif(r, 0), 'USAGE')))
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = to_regclass($1)`

const describeColumns = `
SELECT a.attname, coalesce(base.typname, t.typname), format_type(a.atttypid, a.atttypmod),
  a.attgenerated <> '' OR ` + IsNumbered + `
FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_type base ON base.oid = t.typbasetype
LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped`

// An attribute describes a column that exists in the database, as read from pg_attribute.
type attribute struct {
	Name, Type, Shown string
	SelfFilled        bool // set if the column is generated, or a sequence fills it
}

func (s Schema) check(ctx context.Context, conn *pgx.Conn, t Table) (Found, error) {
	var oid uint32
	found := Found{Table: Table{"", t.Name()}}
	var mayInsert bool
	located := conn.QueryRow(ctx, locateTable, t.SQL())
	if err := located.Scan(&oid, &found.Table[0], &found.Shape, &found.RowSecurity, &mayInsert); err != nil {
		return Found{}, err
	}
	if found.RowSecurity && !mayInsert {
		return Found{}, fmt.Errorf("table %s has row-level security, and no policy lets relay's user insert", t.SQL())
	}
	rows, _ := conn.Query(ctx, describeColumns, oid)
	attributes, err := pgx.CollectRows(rows, pgx.RowToStructByPos[attribute])
	if err != nil {
		return Found{}, err
	}

	var faults []string
	for _, c := range s.columns {
		switch i := slices.IndexFunc(attributes, func(a attribute) bool { return a.Name == c.name }); {
		case c.need == unused, c.need == optional && (i < 0 || attributes[i].SelfFilled):
		case i < 0:
			faults = append(faults, fmt.Sprintf("column %q (%s) is missing", c.name, c.kind))
		case !slices.Contains(c.types, attributes[i].Type):
			types := strings.Join(c.types, " or ")
			faults = append(faults, fmt.Sprintf("column %q is %s, and must be %s", c.name, attributes[i].Shown, types))
		default:
			found.Columns = append(found.Columns, Column{Name: c.name, Type: attributes[i].Type})
		}
	}
	if faults != nil {
		return Found{}, fmt.Errorf("in table %s, %s; compare it with `relay schema inbox`",
			t.SQL(), strings.Join(faults, ", and "))
	}
	return found, nil
}
