package postgres

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// passedParameters are the parameters of a URL that go to the driver unchanged. A name with a dot, such as app.tenant,
// goes there too: it is an application's own setting.
var passedParameters = []string{
	// libpq's
	"host", "port", "dbname", "database", "user", "password", "passfile", "service", "servicefile", "connect_timeout",
	"application_name", "client_encoding", "sslmode", "sslcert", "sslkey", "sslpassword", "sslrootcert", "sslcertmode",
	"sslsni", "sslnegotiation", "channel_binding", "require_auth", "krbsrvname", "krbspn", "min_protocol_version",
	"max_protocol_version",
	// the server's settings that URLs often have
	"search_path", "role", "timezone", "TimeZone", "statement_timeout", "lock_timeout", "synchronous_commit",
	"idle_in_transaction_session_timeout",
}

// ignoredParameters tune another client's pool, cache of statements, or detection of a dead server. Relay has one
// connection, prepares no statement, and has its own timeout. So an application's URL works as it is.
var ignoredParameters = []string{
	// libpq's
	"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout",
	"load_balance_hosts", "fallback_application_name", "sslcompression", "gsslib", "gssdelegation",
	// Prisma's
	"pgbouncer", "connection_limit", "pool_timeout", "socket_timeout", "statement_cache_size",
	"max_connection_lifetime", "max_idle_connection_lifetime",
	// those of the drivers for Go
	"pool_max_conns", "pool_min_conns", "pool_min_idle_conns", "pool_max_conn_lifetime", "pool_max_conn_idle_time",
	"pool_max_conn_lifetime_jitter", "pool_health_check_period", "default_query_exec_mode", "statement_cache_capacity",
	"description_cache_capacity", "binary_parameters",
	// JDBC's
	"prepareThreshold", "reWriteBatchedInserts", "tcpKeepAlive", "connectTimeout", "socketTimeout",
	// those of Rails, Ecto, Doctrine, SQLAlchemy and node-postgres
	"pool", "encoding", "prepared_statements", "reconnect", "checkout_timeout", "pool_size", "charset", "serverVersion",
	"prepared_statement_cache_size", "uselibpqcompat",
}

// driverQuery turns the query of a Postgres URL into the query for the driver, pgx. It fails if a parameter cannot
// work. Without this check, pgx would send an unknown parameter to the server, which would refuse every connection.
func driverQuery(rawQuery string) (string, error) {
	// Relay writes to every table that it uses, so it must pass a standby in a list of hosts.
	query := "target_session_attrs=read-write"
	for parameter := range strings.SplitSeq(rawQuery, "&") {
		if parameter == "" {
			continue
		}
		rawName, rawValue, hasValue := strings.Cut(parameter, "=")
		name, nameErr := url.PathUnescape(rawName) // as in libpq, a + is not a space
		value, valueErr := url.PathUnescape(rawValue)
		if !hasValue || nameErr != nil || valueErr != nil {
			return "", errMalformed
		}
		name, value, err := translate(name, value)
		if err != nil {
			return "", err
		}
		if name != "" {
			query += "&" + escape(name) + "=" + escape(value)
		}
	}
	return query, nil
}

func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

// translate returns the parameter that pgx needs in place of one parameter of a URL. The name is empty if pgx needs
// none. An error never shows the value, which may be a secret.
func translate(name, value string) (driverName, driverValue string, err error) {
	switch name {
	case "table", "schema": // Parse reads these
		return "", "", nil
	case "currentSchema":
		return "search_path", value, nil
	case "ApplicationName":
		return "application_name", value, nil
	case "options":
		if strings.Contains(value, "-c+") {
			return "", "", errors.New("in the parameter options, write a space as %20, and not as +")
		}
		return name, value, nil
	case "ssl":
		mode := map[string]string{"true": "require", "1": "require", "false": "disable", "0": "disable"}[value]
		if mode == "" {
			return "", "", errors.New("the parameter ssl must be true or false; sslmode has more choices")
		}
		return "sslmode", mode, nil
	case "sslaccept", "sslidentity", "sslfactory", "requiressl":
		return "", "", fmt.Errorf("in place of the parameter %q, use sslmode, sslrootcert, sslcert and sslkey", name)
	case "gssencmode":
		if value != "disable" && value != "prefer" {
			return "", "", errors.New("gssencmode must be disable or prefer, since relay encrypts only with TLS")
		}
		return "", "", nil
	case "target_session_attrs":
		if value != "any" && value != "read-write" && value != "primary" {
			return "", "", errors.New("target_session_attrs must be read-write, primary or any, since relay writes")
		}
		return "", "", nil
	}

	switch {
	case slices.Contains(ignoredParameters, name):
		return "", "", nil
	case slices.Contains(passedParameters, name), strings.Contains(name, "."):
		return name, value, nil
	}
	const advice = "remove it, or if it is a setting of the server, write it as options=-c%20NAME%3DVALUE"
	return "", "", fmt.Errorf("relay does not support the parameter %q; %s", name, advice)
}
