package outbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/relay/relay/internal/connect/postgres"
)

// recheckEvery is how often relay reads the table's definition again, to notice a new column or policy.
const recheckEvery = 2 * time.Second

const describeTable = `
SELECT (SELECT n.nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = t),
  current_setting('transaction_read_only')::bool, current_setting('server_encoding'),
  row_security_active(t), current_user::text, (SELECT relkind = 'p' FROM pg_class WHERE oid = t)
FROM to_regclass($1) t`

// describeColumns also says whether each column leads an index that gives the rows in that column's order.
const describeColumns = `
SELECT a.attname::text, coalesce(base.typname, t.typname)::text, format_type(a.atttypid, a.atttypmod),
  t.typcategory IN ('S', 'E'), a.attnotnull, EXISTS (
    SELECT FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am am ON am.oid = c.relam
    WHERE i.indrelid = a.attrelid AND i.indkey[0] = a.attnum AND i.indisvalid AND i.indpred IS NULL
      AND i.indoption[0] IN (0, 3) AND am.amname = 'btree')
FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_type base ON base.oid = t.typbasetype
WHERE a.attrelid = to_regclass($1) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum`

// describePolicies lists the policies of row-level security that apply to a SELECT by the current user.
const describePolicies = `
SELECT polname::text, polpermissive, pg_get_expr(polqual, polrelid) = 'true' FROM pg_policy
WHERE polrelid = to_regclass($1) AND polcmd IN ('r', '*') AND polqual IS NOT NULL
  AND EXISTS (SELECT FROM unnest(polroles) r WHERE CASE r WHEN 0 THEN true ELSE pg_has_role(r, 'USAGE') END)
ORDER BY 1`

var errNoTable = errors.New("does not exist")

// A definition is what Postgres's catalog says about a table.
type definition struct {
	name        postgres.Table // with the schema
	readOnly    bool           // set if the server takes no changes
	encoding    string         // the database's, such as UTF8
	rowSecurity bool           // set if row-level security applies to the user
	user        string
	partitioned bool
	columns     []column
	policies    []policy
}

type column struct {
	name, typeName   string
	kind             kind
	notNull, indexed bool
}

type policy struct {
	name                  string
	permissive, allowsAll bool
}

// ensureTable reads the table's definition, and first creates the table if that is needed.
func (c *connection) ensureTable(ctx context.Context) error {
	c.table = nil
	_, err := c.currentTable(ctx)
	if !errors.Is(err, errNoTable) || len(c.opts.Columns) > 0 {
		return err
	}
	// Another relay may create the table at the same time. So a failure matters only if the table is still missing.
	createErr := c.transact(ctx, plain(postgres.Outbox.Create(c.opts.Target.Table)))
	if c.broken {
		return createErr
	}
	_, err = c.currentTable(ctx)
	if errors.Is(err, errNoTable) && createErr != nil {
		return fmt.Errorf("%w, and relay cannot make it: %w; `relay schema outbox` prints its SQL", err, createErr)
	}
	return err
}

// currentTable returns the table as it was at most recheckEvery ago, or an error if relay cannot use the table.
func (c *connection) currentTable(ctx context.Context) (*table, error) {
	if c.table != nil && time.Since(c.checkedAt) < recheckEvery {
		return c.table, nil
	}
	d, err := c.describe(ctx)
	if err != nil {
		return nil, err
	}
	if d.readOnly {
		c.broken = true // a new connection may find the primary
		return nil, errors.New("the server is read-only, as a standby is, so relay could not delete rows there: " +
			"connect to the primary")
	}
	if d.name[0] == "" {
		return nil, fmt.Errorf("table %s %w", c.opts.Target.Table.SQL(), errNoTable)
	}
	columns, err := d.match(c.opts.Columns)
	if err != nil {
		return nil, err
	}
	warning, err := d.checkPolicies()
	if err != nil {
		return nil, err
	}
	c.table = newTable(d, columns, warning)
	c.checkedAt = time.Now()
	return c.table, nil
}

func (c *connection) describe(ctx context.Context) (*definition, error) {
	var d definition
	name := c.opts.Target.Table
	table := plain(describeTable, name.SQL())
	table.onRow = func(v [][]byte) {
		d.name = postgres.Table{string(v[0]), name.Name()}
		d.readOnly = boolOf(v[1])
		d.encoding = string(v[2])
		d.rowSecurity = boolOf(v[3])
		d.user = string(v[4])
		d.partitioned = boolOf(v[5])
	}
	columns := plain(describeColumns, name.SQL())
	columns.onRow = func(v [][]byte) {
		found := column{
			name:     string(v[0]),
			kind:     kindsByType[string(v[1])],
			typeName: string(v[2]),
			notNull:  boolOf(v[4]),
			indexed:  boolOf(v[5]),
		}
		if boolOf(v[3]) {
			found.kind = textKind
		}
		d.columns = append(d.columns, found)
	}
	policies := plain(describePolicies, name.SQL())
	policies.onRow = func(v [][]byte) {
		d.policies = append(d.policies, policy{name: string(v[0]), permissive: boolOf(v[1]), allowsAll: boolOf(v[2])})
	}
	err := c.transact(ctx, table, columns, policies)
	return &d, err
}

// match returns the column of each field that the table has. Its error lists all that is wrong with the columns.
func (d *definition) match(configured Columns) (map[string]column, error) {
	found := map[string]column{}
	var faults []string
	wanted := configured.withDefaults()
	for _, field := range slices.Sorted(maps.Keys(wanted)) {
		name := wanted[field]
		i := slices.IndexFunc(d.columns, func(c column) bool { return c.name == name })
		switch {
		case i < 0 && configured[field] == "" && slices.Contains(optionalFields, field):
		case i < 0:
			faults = append(faults, d.missing(field, name))
		case d.columns[i].kind&fieldKinds[field] == 0:
			const format = "column %q is %s, and %s must be %s"
			faults = append(faults, fmt.Sprintf(format, name, d.columns[i].typeName, field, fieldKinds[field]))
		default:
			found[field] = d.columns[i]
		}
	}

	seq, hasSeq := found["seq"]
	if hasSeq && !seq.notNull {
		faults = append(faults, fmt.Sprintf("column %q may be NULL: run `ALTER TABLE %s ALTER COLUMN %s SET NOT NULL`",
			seq.name, d.name.SQL(), quote(seq.name)))
	}
	if hasSeq && !seq.indexed {
		faults = append(faults, fmt.Sprintf("column %q must be the primary key, or lead an index: run `%s`",
			seq.name, d.createIndex(seq.name)))
	}
	if faults != nil {
		return nil, fmt.Errorf("in table %s, %s", d.name.SQL(), strings.Join(faults, "; and "))
	}
	return found, nil
}

// missing says what to do about a column that the table does not have.
func (d *definition) missing(field, name string) string {
	fault := fmt.Sprintf("column %q is missing", name)
	if i := slices.IndexFunc(d.columns, func(c column) bool { return strings.EqualFold(c.name, name) }); i >= 0 {
		return fmt.Sprintf("%s, but there is %q: set columns.%s to exactly that", fault, d.columns[i].name, field)
	}
	if field != "seq" {
		return fmt.Sprintf("%s: set columns.%s to the column that holds it", fault, field)
	}

	add := fmt.Sprintf("ALTER TABLE %s ADD COLUMN %s", d.name.SQL(), quote(name))
	if d.partitioned { // such a table can have no unique index on seq alone
		add += " bigserial; " + d.createIndex(name)
	} else {
		add += " bigint GENERATED ALWAYS AS IDENTITY UNIQUE"
	}
	const format = "%s, which gives the rows their order: run `%s`, or set columns.seq to a serial column"
	return fmt.Sprintf(format, fault, add)
}

func (d *definition) createIndex(column string) string {
	return fmt.Sprintf("CREATE INDEX ON %s (%s)", d.name.SQL(), quote(column))
}

// checkPolicies returns an error if row-level security hides every row, and a warning if it may hide some.
//
// Postgres shows a row if any permissive policy allows it, and every restrictive policy does.
func (d *definition) checkPolicies() (warning string, err error) {
	if !d.rowSecurity {
		return "", nil
	}
	if !slices.ContainsFunc(d.policies, func(p policy) bool { return p.permissive }) {
		const format = "row-level security hides every row of %s from user %q, who has no policy: " +
			"run `CREATE POLICY relay ON %[1]s TO %[3]s USING (true)`"
		return "", fmt.Errorf(format, d.name.SQL(), d.user, quote(d.user))
	}
	open := slices.ContainsFunc(d.policies, func(p policy) bool { return p.permissive && p.allowsAll })
	for _, p := range d.policies {
		if !p.allowsAll && (!p.permissive || !open) {
			const format = "row-level security may hide rows of %s: user %q sees only the rows that policy %q allows"
			return fmt.Sprintf(format, d.name.SQL(), d.user, p.name), nil
		}
	}
	return "", nil
}

func quote(name string) string { return pgx.Identifier{name}.Sanitize() }
