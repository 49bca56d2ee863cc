// Package postgres has the code that the Postgres sink and the Postgres source share. It parses their URLs, creates and
// checks their tables, and provides Session, a connection whose calls time out instead of hanging.
//
// A table's name is put into SQL only as a quoted identifier or a parameter. No error contains a password.
package postgres

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
)

// A Target is one table of one database.
type Target struct {
	Table  Table
	config *pgx.ConnConfig
}

// IsURL reports whether raw has the scheme postgres or postgresql.
func IsURL(raw string) bool {
	scheme, _, _ := strings.Cut(raw, ":")
	return strings.EqualFold(scheme, "postgres") || strings.EqualFold(scheme, "postgresql")
}

// errMalformed replaces the errors of net/url, which quote the URL with its password.
var errMalformed = errors.New("not a valid URL; check the host and port, " +
	"and percent-encode any / ? # % @ ; or space in a password or a table's name")

// Parse parses a Postgres URL in the format of libpq (the standard client library), with one extra parameter, table. As
// in libpq, settings that the URL omits come from the PG* environment variables and the password file.
func Parse(raw string) (*Target, error) {
	_, rest, slashes := strings.Cut(raw, "://")
	if !IsURL(raw) || !slashes {
		return nil, errors.New("want a URL such as postgres://user@host/database?table=NAME")
	}

	server, rawQuery, _ := strings.Cut(rest, "?")
	_, database, _ := strings.Cut(server, "/")
	query, queryErr := url.ParseQuery(rawQuery)
	_, urlErr := url.Parse(raw)
	// An @ after the host, or any #, means that a password has a character that was not percent-encoded.
	unescaped := strings.Contains(database+rawQuery, "@") || strings.Contains(raw, "#")
	if queryErr != nil || urlErr != nil || unescaped {
		return nil, errMalformed
	}
	if len(query["table"]) != 1 {
		return nil, errors.New("name one table, as in postgres://user@host/database?table=NAME")
	}
	table, err := ParseTable(query.Get("table"))
	if err != nil {
		return nil, err
	}

	others := slices.DeleteFunc(strings.Split(rawQuery, "&"), func(parameter string) bool {
		return parameter == "" || strings.HasPrefix(parameter, "table=")
	})
	config, err := pgx.ParseConfig(strings.TrimSuffix("postgres://"+server+"?"+strings.Join(others, "&"), "?"))
	if err != nil {
		// pgx's error has the form "cannot parse `URL`: REASON". Only the reason is
		// safe to show.
		text := err.Error()
		if end := strings.LastIndex(text, "`: "); end >= 0 && !strings.Contains(text[end:], "as URL") {
			return nil, errors.New(text[end+len("`: "):])
		}
		return nil, errMalformed
	}
	return &Target{Table: table, config: config}, nil
}

// Database returns the name of the table's database.
func (t *Target) Database() string { return t.config.Database }

// String returns the table's name, server and database, for display. The text contains no secret.
func (t *Target) String() string {
	c := t.config
	address := net.JoinHostPort(c.Host, strconv.Itoa(int(c.Port)))
	return fmt.Sprintf("%q on postgres://%s/%s", strings.Join(t.Table, "."), address, url.PathEscape(c.Database))
}
