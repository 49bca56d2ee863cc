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
	// Host is the URL's host, with or without a port. A TLS handshake does not carry
	// an IP address, so the certificate of a server that is called by its IP address
	// is checked against Host.
	Host string
	// ServerName, if set, is the name to ask for and to expect in place of Host.
	ServerName string
	// CA names a PEM file that replaces the system's authorities.
	CA string
	// SystemToo keeps the system's authorities beside CA.
	SystemToo bool
	// Cert and Key name the PEM files of the client's certificate, for mutual TLS.
	Cert, Key string
	// Pin, if set, is the hash of the server's public key, and is the only thing
	// checked. Authorities, names and dates are ignored, so a wrong clock does no
	// harm.
	Pin []byte
}

// ClientTLS returns the settings for connections to one server, direct or through a proxy's
// tunnel. It fails unless the files are good now, and each new connection reads them again.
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
		// Only a client without a certificate resumes sessions: a resumed one would not present a renewed certificate.
		config.ClientSessionCache = tls.NewLRUClientSessionCache(2)
	}
	if o.Pin == nil && roots == nil {
		return config, nil
	}
	// The built-in verification supports neither pins nor reloaded authorities, so
	// VerifyConnection replaces it.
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
	if name == "" { // x509 would skip the name check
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
