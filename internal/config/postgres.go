package config

// checkTable checks the keys of a Postgres sink. Its URL has already been checked.
func (l *loader) checkTable(path string, d *Destination) {
	l.refuseForeignKeys(path, d)
	l.require(!l.givesTLSFiles(path) || d.conditionUsesTLS(), path+".tls",
		"Postgres takes its TLS settings in the URL: sslmode, sslrootcert, sslcert and sslkey")
}
