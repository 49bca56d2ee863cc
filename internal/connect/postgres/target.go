// Package postgres is what the Postgres sink and the outbox source share: their URLs, their tables,
// and a session that cannot hang.
//
// A table's name reaches SQL only as a quoted identifier or a parameter. No error holds a password.
package postgres

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
)

// maxIdentifier is the length at which Postgres cuts a name, with no error.
const maxIdentifier = 63

// A Table is a table's name, after its schema's if that is given. Both are taken as they are written.
type Table []string

// ParseTable reads "table" or "schema.table".
func ParseTable(name string) (Table, error) {
	parts := strings.Split(name, ".")
	bad := func(part string) bool {
		return part == "" || len(part) > maxIdentifier || !utf8.ValidString(part) ||
			strings.ContainsFunc(part, unicode.IsControl)
	}
	if len(parts) > 2 || slices.ContainsFunc(parts, bad) {
		return nil, fmt.Errorf(
			"a table is NAME or SCHEMA.NAME, each of 1 to %d bytes and with no control character",
			maxIdentifier,
		)
	}
	if parts[len(parts)-1] == marksTable {
		return nil, fmt.Errorf("relay keeps its marks in %s: choose another table", marksTable)
	}
	return parts, nil
}

// SQL returns the name as it stands in a statement.
func (t Table) SQL() string { return pgx.Identifier(t).Sanitize() }

// Name returns the name without its schema.
func (t Table) Name() string { return t[len(t)-1] }

// Marks returns the table, in the same schema, that holds a sink's marks.
func (t Table) Marks() Table { return append(slices.Clone(t[:len(t)-1]), marksTable) }

// A Target is one table of one database.
type Target struct {
	Table  Table
	config *pgx.ConnConfig
}

// IsURL reports whether raw has a scheme of Postgres.
func IsURL(raw string) bool {
	scheme, _, _ := strings.Cut(raw, ":")
	return strings.EqualFold(scheme, "postgres") || strings.EqualFold(scheme, "postgresql")
}

// Parse reads a libpq URL with one more parameter, table. As in libpq, the PG* variables and the
// password file fill in what it leaves out.
func Parse(raw string) (*Target, error) {
	_, rest, slashes := strings.Cut(raw, "://")
	if !IsURL(raw) || !slashes {
		return nil, errors.New("want a URL such as postgres://user@host/database?table=NAME")
	}
	// The errors of net/url quote the URL. An @ after the host is the end of a password that was cut short.
	malformed := errors.New(
		"not a valid URL; check the host and port, and percent-encode any / ? # % @ ; or space in a password or a table's name",
	)
	server, rawQuery, _ := strings.Cut(rest, "?")
	_, database, _ := strings.Cut(server, "/")
	query, err := url.ParseQuery(rawQuery)
	if _, urlErr := url.Parse(
		raw,
	); err != nil || urlErr != nil || strings.Contains(database+rawQuery, "@") ||
		strings.Contains(raw, "#") {
		return nil, malformed
	}
	if len(query["table"]) != 1 {
		return nil, errors.New("name one table, as in postgres://user@host/database?table=NAME")
	}
	t := new(Target)
	t.Table, err = ParseTable(query.Get("table"))
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(
		strings.Split(rawQuery, "&"),
		func(p string) bool { return p == "" || strings.HasPrefix(p, "table=") },
	)
	t.config, err = pgx.ParseConfig(strings.TrimSuffix("postgres://"+server+"?"+strings.Join(others, "&"), "?"))
	if err != nil {
		text := err.Error() // "cannot parse `URL`: why"
		if end := strings.LastIndex(text, "`: "); end >= 0 && !strings.Contains(text[end:], "as URL") {
			return nil, errors.New(text[end+len("`: "):])
		}
		return nil, malformed
	}
	return t, nil
}

// Database returns the name of the table's database.
func (t *Target) Database() string { return t.config.Database }

// String says where the table is. It holds no secret.
func (t *Target) String() string {
	c := t.config
	return fmt.Sprintf(
		"%q on postgres://%s/%s",
		strings.Join(t.Table, "."),
		net.JoinHostPort(c.Host, strconv.Itoa(int(c.Port))),
		url.PathEscape(c.Database),
	)
}
