package config

import "github.com/relay/relay/internal/connect/postgres"

// checkTable checks a Postgres sink, whose URL is valid.
func (l *loader) checkTable(path string, d *Destination) {
	l.refuseForeignKeys(path, d)
	l.require(
		!l.givesTLSFiles(path) || d.conditionUsesTLS(),
		path+".tls",
		"Postgres takes its TLS settings in the URL: sslmode, sslrootcert, sslcert and sslkey",
	)
}

func describeTable(url string) string {
	target, err := postgres.Parse(url)
	if err != nil { // a certificate that it names has gone since it was checked
		return "a Postgres table"
	}
	return target.String()
}
