// Package postgres has the code that the Postgres sink and the Postgres source share. It parses their URLs, creates and
// checks their tables, and provides Session, a connection whose calls time out instead of hanging.
//
// A table's name is put into SQL only as a quoted identifier or a parameter. No error contains a password.
package postgres

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode"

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
	"and percent-encode any / ? # % @ & ; or space in a password or a table's name")

// Parse parses a Postgres URL in the format of libpq (the standard client library), with the extra parameters table and
// schema. As in libpq, settings that the URL omits come from the PG* environment variables and the password file.
func Parse(raw string) (*Target, error) {
	_, rest, slashes := strings.Cut(raw, "://")
	if !IsURL(raw) || !slashes {
		return nil, errors.New("want a URL such as postgres://user@host/database?table=NAME")
	}

	server, rawQuery, _ := strings.Cut(rest, "?")
	authority, database, _ := strings.Cut(server, "/")
	query, queryErr := url.ParseQuery(rawQuery)
	// A second @, an @ after the host, or any #, means that a password has a character that was not percent-encoded.
	strayAt := strings.Count(authority, "@") > 1 || strings.Contains(database+rawQuery, "@")
	if queryErr != nil || strayAt || strings.Contains(raw, "#") || strings.ContainsFunc(raw, unicode.IsControl) {
		return nil, errMalformed
	}
	table, err := tableOf(query)
	if err != nil {
		return nil, err
	}
	parameters, err := driverQuery(rawQuery)
	if err != nil {
		return nil, err
	}

	config, err := pgx.ParseConfig("postgres://" + server + "?" + parameters)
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

// tableOf returns the table that a URL's query names. The parameter schema applies if the table's name has no schema.
func tableOf(query url.Values) (Table, error) {
	if len(query["table"]) != 1 {
		return nil, errors.New("name one table, as in postgres://user@host/database?table=NAME")
	}
	table, err := ParseTable(query.Get("table"))
	if err != nil || len(table) == 2 || !query.Has("schema") {
		return table, err
	}
	table, err = ParseTable(query.Get("schema") + "." + table.Name())
	if err != nil {
		return nil, fmt.Errorf("with the parameter schema: %w", err)
	}
	return table, nil
}

// Database returns the name of the table's database.
func (t *Target) Database() string { return t.config.Database }

// String returns the table's name, servers and database, for display. The text contains no secret.
func (t *Target) String() string {
	var addresses []string
	for _, host := range splitHosts(t.config) {
		addresses = append(addresses, addressOf(host))
	}
	name := strings.Join(t.Table, ".")
	return fmt.Sprintf("%q on postgres://%s/%s", name, strings.Join(addresses, ","), url.PathEscape(t.Database()))
}
