package config

import (
	"cmp"
	"slices"
	"strings"
)

const needsTLSURL = "has no effect without TLS; the URL must start with https or rediss"

// ClientTLS names the PEM files used toward a server.
type ClientTLS struct {
	// CA replaces the system's authorities.
	CA string `key:"ca"`
	// Cert and Key are the client's certificate, for mutual TLS.
	Cert string `key:"cert"`
	Key  string `key:"key"`
	// ServerName is the name to expect in place of the URL's host.
	ServerName string `key:"server_name"`

	// SystemToo keeps the system's authorities beside CA, which was inherited from a setting that
	// was made for another server.
	SystemToo bool
}

// inherit fills in the files that t does not name.
func (t *ClientTLS) inherit(from ClientTLS) {
	t.SystemToo = t.CA == "" && from.CA != ""
	t.CA = cmp.Or(t.CA, from.CA)
	if t.Cert == "" {
		t.Cert = from.Cert
		t.Key = from.Key
	}
}

func usesTLS(rawURL string) bool {
	scheme := schemeOf(rawURL)
	return scheme == "https" || strings.HasPrefix(scheme, "rediss")
}

// givesTLSFiles reports whether any key of the tls section under path was given.
func (l *loader) givesTLSFiles(path string) bool {
	return slices.ContainsFunc(
		[]string{"ca", "cert", "key", "server_name"},
		func(key string) bool { return l.given(path + ".tls." + key) },
	)
}

// verifiesChain reports whether some server of d is checked against authorities.
func (d *Destination) verifiesChain() bool {
	return usesTLS(d.Sink) || d.OAuth2 != nil && usesTLS(d.OAuth2.TokenURL) ||
		slices.ContainsFunc(d.Peers, func(p Peer) bool { return usesTLS(p.URL) && p.Pin == nil })
}

func (d *Destination) conditionUsesTLS() bool {
	for _, c := range d.Conditions() {
		if usesTLS(c.URL()) {
			return true
		}
	}
	return false
}
