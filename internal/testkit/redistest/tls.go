package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/connect/secure"
)

// TLS starts servers that speak TLS and demand a client certificate. A nil *TLS starts servers without TLS.
type TLS struct {
	// Cert and Key are the PEM files of one certificate for 127.0.0.1. The authority, the servers and the clients
	// all use this certificate.
	Cert, Key string

	config *tls.Config
}

// NewTLS makes a self-signed certificate, and returns a TLS that starts test servers with it.
func NewTLS(t testing.TB) *TLS {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "redistest"},
		IPAddresses: []net.IP{net.ParseIP(host)},
		NotBefore: time.Now().
			Add(-time.Hour),
		NotAfter:              time.Now().Add(24 * time.Hour),
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)

	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	certs := &TLS{Cert: write("CERTIFICATE", certificate), Key: write("PRIVATE KEY", private)}
	options := secure.ClientOptions{CA: certs.Cert, Cert: certs.Cert, Key: certs.Key}
	certs.config, err = secure.ClientTLS(vfs.OS{}, options, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	return certs
}

// Open returns a Redis client with the settings that relay uses. The client speaks TLS with the test certificate.
func (certs *TLS) Open(t testing.TB, url string) redis.UniversalClient {
	t.Helper()
	if certs == nil {
		return open(t, url, nil)
	}
	return open(t, url, certs.config)
}

func (certs *TLS) scheme() string {
	if certs == nil {
		return "redis"
	}
	return "rediss"
}

// listenOn returns the arguments that make redis-server listen on port. A TLS server also listens on a second port
// without TLS, so that a test fails if a client wrongly picks that port.
func (certs *TLS) listenOn(t testing.TB, port string) []string {
	if certs == nil {
		return []string{"--port", port}
	}
	return []string{
		"--port",
		freePort(t),
		"--tls-port",
		port,
		"--tls-cert-file",
		certs.Cert,
		"--tls-key-file",
		certs.Key,
		"--tls-ca-cert-file",
		certs.Cert,
		"--tls-replication",
		"yes",
		"--tls-cluster",
		"yes",
	}
}
