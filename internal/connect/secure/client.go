package secure

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"

	"github.com/relay/relay/internal/base/vfs"
)

var errWrongPin = errors.New("the server's key does not match the pin in the URL: " +
	"either another machine answered, or the key changed and a new invite is needed")

// ClientOptions say how a client verifies one server, and which certificate it
// presents.
type ClientOptions struct {
	// Host is the host in the server's URL, with or without a port. It is needed when the URL has an IP address. A TLS
	// handshake does not carry an IP address as the server's name, so the certificate is then checked against Host.
	Host string
	// ServerName, if set, replaces Host as the name that the client sends in the TLS handshake, and that the server's
	// certificate must have.
	ServerName string
	// CA is the path of a PEM file of certificate authorities. If it is set, the client trusts those authorities
	// instead of the operating system's.
	CA string
	// SystemToo, if set, makes the client trust the operating system's certificate authorities as well as those in the
	// file CA.
	SystemToo bool
	// Cert and Key name the PEM files of the client's certificate, for mutual TLS.
	Cert, Key string
	// Pin, if set, is the SHA-256 hash that the server's public key must have. The client then checks nothing else. It
	// ignores the certificate's authority, names and dates, so a wrong clock does no harm.
	Pin []byte
}

// ClientTLS returns the TLS settings for connections to one server, direct or through a proxy's tunnel. It returns an
// error if a certificate or key file named in o cannot be loaded now. Each new connection reads those files again.
func ClientTLS(fsys vfs.FS, o ClientOptions, log *slog.Logger) (*tls.Config, error) {
	pair, pairErr := loadPair(fsys, log, o.Cert, o.Key)
	roots, rootsErr := loadAuthorities(fsys, log, o.CA)
	if err := errors.Join(pairErr, rootsErr); err != nil {
		return nil, err
	}
	config := &tls.Config{ServerName: o.ServerName}
	if pair != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return pair.get(), nil
		}
	} else {
		// Allow TLS session resumption only if the client has no certificate. A resumed session skips the exchange of
		// certificates, so the server would not see that the client's certificate was renewed.
		config.ClientSessionCache = tls.NewLRUClientSessionCache(2)
	}
	if o.Pin == nil && roots == nil {
		return config, nil
	}
	// Turn off the verification built into crypto/tls, and verify in VerifyConnection instead. The built-in
	// verification can neither check a pin (the expected hash of the server's public key) nor use a CA file that is
	// reloaded.
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if o.Pin == nil {
			name := cmp.Or(o.ServerName, state.ServerName, hostname(o.Host))
			err := verifyChain(state.PeerCertificates, roots.get(), name)
			if err != nil && o.SystemToo && verifyChain(state.PeerCertificates, nil, name) == nil {
				return nil
			}
			return err
		}
		if !bytes.Equal(pinOf(state.PeerCertificates[0]), o.Pin) {
			return errWrongPin
		}
		return nil
	}
	return config, nil
}

// verifyChain checks a server's certificate chain and name. If roots is nil, it uses
// the system's authorities.
func verifyChain(chain []*x509.Certificate, roots *x509.CertPool, name string) error {
	if name == "" { // given an empty name, package x509 would accept a certificate for any host
		return errors.New("there is no host name to check the server's certificate against")
	}
	intermediates := x509.NewCertPool()
	for _, cert := range chain[1:] {
		intermediates.AddCert(cert)
	}
	options := x509.VerifyOptions{Roots: roots, Intermediates: intermediates, DNSName: name}
	if _, err := chain[0].Verify(options); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}
