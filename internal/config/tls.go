package config

import (
	"cmp"
	"slices"
	"strings"
)

const needsTLSURL = "has no effect without TLS; the URL must start with https, rediss or mqtts"

// ClientTLS names the PEM files for connections from this node to a server.
type ClientTLS struct {
	// CA is a PEM file of certificate authorities. The client trusts them in place of the operating system's
	// authorities.
	CA string `key:"ca"`
	// Cert and Key are the client's certificate, for mutual TLS.
	Cert string `key:"cert"`
	Key  string `key:"key"`
	// ServerName is the name to expect in the server's certificate, in place of the URL's host.
	ServerName string `key:"server_name"`

	// SystemToo, if set, makes the client trust the system's certificate authorities as well as CA. It is set when CA
	// is inherited from another section of the config, because that CA was chosen for another server.
	SystemToo bool
}

// inherit fills in the files that t lacks from other TLS settings. It copies the CA if t has no CA, and the certificate
// and key if t has no certificate.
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
	return scheme == "https" || scheme == "mqtts" || strings.HasPrefix(scheme, "rediss")
}

// givesTLSFiles reports whether any key of the tls section under path was given.
func (l *loader) givesTLSFiles(path string) bool {
	given := func(key string) bool { return l.given(path + ".tls." + key) }
	return slices.ContainsFunc([]string{"ca", "cert", "key", "server_name"}, given)
}

// verifiesChain reports whether d checks any server's certificate against certificate authorities. A peer with a pin
// (the hash of its public key) does not count, because its certificate is checked only against the pin.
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
